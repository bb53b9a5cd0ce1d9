"""Installed by `rrproto-client` as rrproto.py and rrproto_client.py; it becomes that package.

Python prefers a package to a module beside it, so this does not run where the whole of rrproto is
installed. Unlike a .pth file it also works in a folder that `pip install --target` filled.
"""


def _become_the_package() -> None:
    import sys
    from importlib.machinery import SourceFileLoader
    from pathlib import Path

    # The private copy comes last, so that an editable install of rrproto wins too.
    folders = [*sys.path, Path(__file__).with_name("_rrproto_client")]
    candidates = (Path(folder, __name__, "__init__.py").absolute() for folder in folders)
    source = next(path for path in candidates if path.is_file())
    module = sys.modules[__name__]
    module.__path__ = __spec__.submodule_search_locations = [str(source.parent)]
    module.__package__ = __name__
    SourceFileLoader(__name__, str(source)).exec_module(module)


_become_the_package()
