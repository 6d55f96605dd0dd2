"""Install a trained `universal` policy in the package: python -m benchmarks.ship RUN"""

import sys

from hoverpilot.learn.checkpoint import Checkpoint, load_checkpoint
from hoverpilot.learn.export import export_policy
from hoverpilot.pilot.universal import SHIPPED_MODEL_PATH


def install_policy(checkpoint_path):
    """Write the shipped checkpoint and ONNX model, without run state or random setpoints."""
    trained = load_checkpoint(checkpoint_path)
    task = trained.spec.task.model_copy(update={"command_scale": 0.0})
    shipped = Checkpoint(trained.spec.model_copy(update={"task": task}), trained.weights)
    shipped.save(SHIPPED_MODEL_PATH.with_suffix(".pt"))
    export_policy(shipped.policy(), SHIPPED_MODEL_PATH)


if __name__ == "__main__":
    install_policy(sys.argv[1])
