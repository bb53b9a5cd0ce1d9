"""`analyzer serve` and `shuffler serve`."""

from rrproto_cli.output.terminal import AnalyzerConfigOption, ShufflerConfigOption


def analyzer(config: AnalyzerConfigOption) -> None:
    """Run the analyzer until it gets SIGTERM or Ctrl-C."""
    from rrproto_analyzer.config import AnalyzerConfig
    from rrproto_analyzer.serving import serve_analyzer

    serve_analyzer(AnalyzerConfig.load(config))


def shuffler(config: ShufflerConfigOption) -> None:
    """Run the shuffler until it gets SIGTERM or Ctrl-C."""
    from rrproto_shuffler.config import ShufflerConfig
    from rrproto_shuffler.serving import serve_shuffler

    serve_shuffler(ShufflerConfig.load(config))
