"""Train a digit classifier through the real services, with each training image as one client.

pip install '.[examples]'
python examples/federated/train.py [--secure] [--rounds N] [--plot FILE]
"""

import argparse
import json
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter
from collections.abc import Iterator
from decimal import ROUND_CEILING, Context
from pathlib import Path

import numpy as np
import tomlkit
from matplotlib.figure import Figure
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from rrproto_cli.local import LocalDeployment
from rrproto_client import Client, Reader, federated

HERE = Path(__file__).parent
TRAINING, SURVEY = "digits-training", "digits-survey"  # the names in the two task files
LEARNING_RATE = 25
HIGH_LOSS = 1.0
# The biases see a small constant input, or they would take up half of every update's norm.
BIAS_INPUT = 0.1

Model = dict[str, np.ndarray]
Examples = tuple[np.ndarray, np.ndarray]  # images, labels


def load() -> tuple[list[Examples], Examples]:
    """Return each client's examples, and the test set."""
    images, labels = load_digits(return_X_y=True)
    # Each image is scaled by itself: statistics of the whole set would be a leak of their own.
    images = images - images.mean(axis=1, keepdims=True)
    images /= np.linalg.norm(images, axis=1, keepdims=True)
    train, test = train_test_split(np.arange(len(labels)), test_size=0.2, random_state=0)
    return [(images[[row]], labels[[row]]) for row in train], (images[test], labels[test])


def new_model() -> Model:
    return {"weights": np.zeros((64, 10)), "biases": np.zeros(10)}


def predict(model: Model, images: np.ndarray) -> np.ndarray:
    return softmax(images @ model["weights"] + BIAS_INPUT * model["biases"], axis=1)


def gradient(model: Model, images: np.ndarray, labels: np.ndarray) -> Model:
    errors = (predict(model, images) - np.eye(10)[labels]) / len(labels)
    return {"weights": images.T @ errors, "biases": BIAS_INPUT * errors.sum(axis=0)}


def step(model: Model, mean: Model) -> Model:
    return {name: model[name] - LEARNING_RATE * mean[name] for name in model}


def accuracy(model: Model, images: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(predict(model, images).argmax(axis=1) == labels))


def train_privately(
    client: Client, reader: Reader, rounds: int, devices: list[Examples]
) -> Iterator[Model]:
    model = new_model()
    for number in range(rounds):
        for user_id, examples in enumerate(devices):
            update = gradient(model, *examples)
            federated.report_update(client, TRAINING, user_id, update, round=number)
        flush(client)
        model = step(model, federated.wait_for_mean(reader, TRAINING, round=number, like=model))
        yield model


def train_openly(rounds: int, devices: list[Examples]) -> Iterator[Model]:
    """The same steps on the exact mean, with no clipping and no noise."""
    model, pooled = new_model(), [np.concatenate(part) for part in zip(*devices, strict=True)]
    for _ in range(rounds):
        model = step(model, gradient(model, *pooled))
        yield model


def survey(client: Client, reader: Reader, devices: list[Examples], model: Model) -> None:
    truth: Counter[tuple[str, str]] = Counter()
    for user_id, (images, labels) in enumerate(devices):
        loss = -np.log(predict(model, images)[np.arange(len(labels)), labels]).mean()
        answers = {
            "common_label": str(np.bincount(labels).argmax()),
            "high_loss": "true" if loss > HIGH_LOSS else "false",
        }
        client.report(SURVEY, user_id, answers)
        truth.update(answers.items())
    flush(client)
    (release,) = reader.releases(SURVEY, wait=600)
    print(f"\n{'Question':14}{'Value':7}{'Estimate':>9}{'95% interval':>19}{'Truth':>8}")
    for question in release["questions"]:
        for each in question["estimates"]:
            share = truth[question["name"], each["value"]] / len(devices)
            print(
                f"{question['name']:14}{each['value']:7}{each['share']:9.1%}"
                f"{each['low']:9.1%} to {each['high']:6.1%}{share:8.1%}"
            )


def flush(client: Client) -> None:
    if not client.flush(timeout=120):
        sys.exit(f"Some reports did not arrive: {client.stats()}")


def add_training(deployment: LocalDeployment, secure: bool, rounds: int | None) -> int:
    """Add training.toml, with the changes that the command line asks for. Return its rounds."""
    settings = tomlkit.parse((HERE / "training.toml").read_text())
    if secure:
        settings["question"][0]["aggregation"] = "secure"
        settings["privacy"]["decoys"] = "off"
    if rounds is not None:
        settings["collection"]["rounds"] = rounds
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "training.toml")
        path.write_text(tomlkit.dumps(settings))
        deployment.add_task(path)
    return int(settings["collection"]["rounds"])


def read_budget(config: Path) -> dict:
    """Ask a service's ledger about its only budget, as its operator would."""
    rrproto = Path(sysconfig.get_path("scripts"), "rrproto")
    ledger = subprocess.check_output([rrproto, "ledger", "--config", config, "--json"])
    (budget,) = json.loads(ledger)["budgets"]
    return budget


def round_up(bound: float) -> str:
    """Three digits of a privacy bound, which must not look smaller than it is."""
    return f"{float(Context(prec=3, rounding=ROUND_CEILING).create_decimal(str(bound))):g}"


def plot(path: Path, curves: dict[str, list[float]]) -> None:
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    for label, accuracies in curves.items():
        rounds = range(1, len(accuracies) + 1)
        axes.plot(rounds, 100 * np.array(accuracies), marker="o", label=label)
        axes.set_xticks(rounds)
    axes.set(xlabel="Round", ylabel="Test accuracy (%)", ylim=(0, 100))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--secure", action="store_true", help="use secure aggregation")
    parser.add_argument("--rounds", type=int, help="share the same epsilon among so many rounds")
    parser.add_argument("--plot", type=Path, default=Path("accuracy.png"), metavar="FILE")
    options = parser.parse_args()
    devices, test = load()
    private = []

    policy = {"allow_secure_aggregation": options.secure}
    with LocalDeployment(shuffler=policy, client=policy) as deployment:
        reader = Reader.from_config(deployment.reader_config)
        rounds = add_training(deployment, options.secure, options.rounds)
        deployment.add_task(HERE / "survey.toml")
        exact = [accuracy(model, *test) for model in train_openly(rounds, devices)]
        with Client.from_config(deployment.client_config) as client:
            print("Round  Private  Without privacy")
            for number, model in enumerate(train_privately(client, reader, rounds, devices)):
                private.append(accuracy(model, *test))
                print(f"{number + 1:5}{private[-1]:9.1%}{exact[number]:17.1%}", flush=True)
            survey(client, reader, devices, model)
        training, questions = (reader.releases(name)[-1]["privacy"] for name in (TRAINING, SURVEY))
        budget = read_budget(deployment.shuffler_config)

    epsilon = round_up(training["epsilon"])
    plot(options.plot, {f"Private, epsilon {epsilon}": private, "Without privacy": exact})
    print(f"\nTest accuracy {private[-1]:.1%} at a training epsilon of {epsilon}.")
    print(
        f"The shuffler's ledger, with the survey: epsilon {round_up(budget['spent_epsilon'])}, "
        f"delta {round_up(budget['spent_delta'])}."
    )
    local = round_up(training["local_epsilon_total"] + questions["local_epsilon_total"])
    print(f"If the two services collude: local epsilon {local}.\nWrote {options.plot}.")


if __name__ == "__main__":
    main()
