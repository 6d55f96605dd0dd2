"""The option groups of training. Each field is a flag, a TOML key and a keyword of `train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from hoverpilot.flight.state import STEP_S
from hoverpilot.learn.presets import LIVE_DEFAULTS, get_presets
from hoverpilot.support.options import Options, Seed, has_trailing_separator
from hoverpilot.support.run_directory import Artifact, RunDirectory

if TYPE_CHECKING:
    PresetName = str
else:
    PresetName = Literal[tuple(get_presets())]

PositiveFraction = Annotated[float, Field(gt=0, le=1)]
LayerSize = Annotated[int, Field(ge=1, le=1024)]


def _declare_dependent_field(name: str) -> Any:
    """Return a field whose default depends on the simulator and the preset, so help omits it."""
    return Field(default_factory=lambda: LIVE_DEFAULTS[name])


def _resolve_save_path(value: Any) -> Any:
    """Replace a directory by the path of its latest checkpoint."""
    if isinstance(value, str | Path) and (has_trailing_separator(value) or Path(value).is_dir()):
        return RunDirectory(Path(value)).get_artifact_path(Artifact.LATEST_CHECKPOINT)
    return value


class PolicyOptions(Options):
    """The network architecture, apart from the control mode and the observations."""

    policy_preset: PresetName = "none"
    """The kind of policy; `none` is a few learned gains, `mlp` a neural network. `history` and
    `gru` adapt to the wind and the aircraft; `oracle` observes them, in the simulator only."""
    hidden_sizes: Annotated[tuple[LayerSize, ...], Field(min_length=1, max_length=4)] = (48, 48)
    """Widths of the hidden layers, in the critic and in a neural actor."""
    history_s: Annotated[float, Field(ge=STEP_S, le=1)] = Field(default_factory=lambda: 0.1)
    """Duration of the frame stack of a policy that has one, including the current frame (default:
    0.06 with --symmetry, else 0.1)."""
    asymmetric_critic: bool = Field(default_factory=bool)
    """Give the critic the built-in simulator's privileged state (default: adaptive policies)."""

    @property
    def frames(self) -> int:
        """The number of stacked frames."""
        return round(self.history_s / STEP_S)


class PpoOptions(Options):
    """The size of the run and of its rollouts, and the hyperparameters of PPO."""

    timesteps: Annotated[int, Field(ge=1, le=10**11)] = _declare_dependent_field("timesteps")
    """Steps to train for, over all aircraft (default: 30,000 in real time; else by preset)."""
    aircraft: Annotated[int, Field(ge=1, le=65_536)] = _declare_dependent_field("aircraft")
    """Aircraft simulated in parallel by the built-in simulator."""
    rollout_steps: Annotated[int, Field(ge=2, le=65_536)] = _declare_dependent_field(
        "rollout_steps"
    )
    """Steps of each aircraft between updates (default: fewer with very many aircraft)."""
    epochs: Annotated[int, Field(ge=1, le=100)] = _declare_dependent_field("epochs")
    """Passes over each rollout."""
    batch_size: Annotated[int, Field(ge=2)] = _declare_dependent_field("batch_size")
    """Steps in each minibatch."""
    optimiser: Literal["adam", "soap"] = _declare_dependent_field("optimiser")
    """`soap` is more sample-efficient, and needs larger learning rates (default: for a network in
    the built-in simulator)."""
    learning_rate: PositiveFraction = _declare_dependent_field("learning_rate")
    """For a neural actor. Every learning rate decays linearly over the run."""
    noise_learning_rate: PositiveFraction = _declare_dependent_field("noise_learning_rate")
    """For the standard deviation of the exploration noise."""
    gain_learning_rate: PositiveFraction = _declare_dependent_field("gain_learning_rate")
    """For gains and trims."""
    critic_learning_rate: PositiveFraction = _declare_dependent_field("critic_learning_rate")
    """For the critic."""
    initial_std: Annotated[float, Field(ge=0.001, le=2)] = _declare_dependent_field("initial_std")
    """Initial standard deviation of the exploration noise, before the tanh."""
    gamma: Annotated[float, Field(ge=0, lt=1)] = 0.99
    """Discount factor per step."""
    gae_lambda: Annotated[float, Field(ge=0, le=1)] = 0.98
    """Trace decay of the advantage estimate: 1 relies on rewards, 0 on the critic."""
    clip_range: PositiveFraction = _declare_dependent_field("clip_range")
    """The probability ratio is clipped to within this of 1."""
    target_kl: Annotated[float, Field(gt=0)] | None = None
    """End the actor's update early once its KL divergence exceeds 1.5 times this."""
    entropy_weight: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Weight of the entropy bonus."""
    smoothing: Annotated[float, Field(ge=0, le=1000)] = _declare_dependent_field("smoothing")
    """Weight of the actor's penalty on control changes; more is smoother, and drifts further."""
    effort_weight: Annotated[float, Field(ge=0, le=1000)] = Field(default_factory=float)
    """Weight of the reward term `effort`, which penalizes elevator and rudder deflection. Without
    it a network oscillates on aircraft with weak controls (default: with --symmetry)."""
    max_grad_norm: Annotated[float, Field(gt=0)] = 1.0
    """Gradients are clipped to this norm."""
    symmetry: bool = Field(default_factory=bool)
    """Tie a network's weights, so that it acts alike in every direction and learns faster. It is
    the default for, and applies only to, a built-in run of the default task (for an adaptive
    policy, in mode `all`)."""
    overlap: bool = Field(default_factory=bool)
    """Collect each built-in rollout during the previous update (default: for `universal`)."""


class RunOptions(Options):
    """The seed, files, evaluations and device of a run."""

    seed: Seed = 0
    """Seeds the weights, the exploration and the built-in aircraft."""
    save_path: Annotated[Path, BeforeValidator(_resolve_save_path)] | None = None
    """Also save the latest checkpoint here: in this file, or as latest.pt in this directory."""
    force: bool = False
    """Overwrite --save-path if it exists."""
    tensorboard_log_dir: Path | None = None
    """The run directory (default: a new one under runs/)."""
    init_from: Path | None = None
    """Start from this checkpoint's policy, to fine-tune it or to extend it to more channels."""
    resume_from: Path | None = None
    """Resume an interrupted run, from its checkpoint or directory."""
    eval_episodes: Annotated[int, Field(ge=0, le=10_000)] = 5
    """Real-time episodes without exploration noise, before and after training."""
    evaluations: Annotated[int, Field(ge=1, le=1000)] = 4
    """Number of evaluations during a built-in run; they select best.pt."""
    device: Literal["cpu", "cuda"] = "cpu"
    """The device that computes the updates."""
