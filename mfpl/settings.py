"""Every setting, as a run sees it. What has no default here comes from a preset in `conf`."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, JsonValue

from mfpl.method import MethodChoice, Positive
from mfpl.validation import Real, Strict, Word

# These settings do not affect a run's result.
WITHOUT_EFFECT = ("wandb", "limits", "progress", "sweep", "objective")
DEFAULT_OBJECTIVE = "error/validation/mf"
Count = Annotated[int, Field(ge=1, le=10**6)]
Overrides = dict[str, Any]  # nested settings, with only the keys that were given
Paths = str | list[str]  # a file, a pattern, or a list of them


def get_shipped_directory(name: str) -> Path:
    """Return the directory `name`, "conf" or "sweeps", of the installed package or the checkout."""
    package = Path(__file__).parent
    return package / f"_{name}" if (package / f"_{name}").is_dir() else package.parent / name


def _require_odd(kernel: int) -> int:
    if kernel % 2 == 0:
        raise ValueError("must be odd, so that it has a centre")
    return kernel


def _split_names(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else value


class Fidelity(Strict):
    """The settings of the classical schemes: LF, HF and the teacher."""

    name: Literal["paper", "precise", "exact", "best"]
    lf: MethodChoice = MethodChoice()
    hf: MethodChoice = MethodChoice()
    teacher: MethodChoice = MethodChoice()
    steps: Count = 1  # of LF, per correction
    base: Literal["lf", "central"] = "lf"  # "central" replaces them by maximal central steps
    solver: str | None = None  # your own LF step, as module:function


class Cnn(Strict):
    """The settings of the correction network's architecture."""

    name: str
    form: str  # selects the problem family
    layers: Annotated[int, Field(ge=1, le=8)]
    kernel: Annotated[int, Field(ge=3, le=15), AfterValidator(_require_odd)]
    channels: Annotated[int, Field(ge=1, le=64)]
    activation: Literal["none", "cubic", "relu", "softsign", "tanh"]
    history: Annotated[int, Field(ge=1, le=4)] = 1
    module: str | None = None  # your own network, as module:Class
    arguments: dict[str, JsonValue] = {}  # of that class

    @property
    def radius(self) -> int:
        """Return the number of nodes that the network reads on each side of a node."""
        return self.kernel // 2 * (self.layers if self.form == "node" else 1)

    @property
    def linear(self) -> bool:
        """Return whether the network is a linear function of the state."""
        plain = self.activation == "none" or self.layers == 1
        return plain and self.form in ("node", "local") and self.module is None

    @property
    def words(self) -> str:
        """Return a one-line description of the architecture."""
        return (
            f"{self.form} CNN, {self.layers} layers, kernel {self.kernel},"
            f" {self.channels} channels, activation {self.activation}, history {self.history}"
        )


class Training(Strict):
    """The settings of the fit and of the hardware that runs it."""

    name: Literal["fast", "paper", "adam"]
    epochs: Count | None = None  # None: as the fit needs
    batch_size: Count | None = None
    learning_rate: Positive = 1e-2
    patience: Annotated[int, Field(ge=0)] = 2  # epochs without progress before that is halved
    tol: Real | None = None  # validate only at or below this loss; LF's loss is 1
    tol_save: Real = float("inf")  # save only at or below this validation error
    unroll: Annotated[int, Field(ge=1, le=256)] = 1  # snapshots that one window predicts
    noise: Annotated[Real, Field(ge=0, le=1000)] = 0.0  # on the states, in units of LF's defect
    decay: Annotated[Real, Field(ge=0, le=10**6)] | None = None  # None: by the amount of data
    start_from: str | None = None  # a run whose weights to begin with
    accelerator: Annotated[str, Word] = "cpu"
    devices: Annotated[int, Field(ge=1, le=1024)] = 1
    strategy: Literal["auto", "ddp", "ddp_spawn"] = "auto"
    threads: Annotated[int, Field(ge=1, le=1024)] = 1  # results repeat only for the same number

    @property
    def distributed(self) -> bool:
        """Return whether training uses several devices or a DDP strategy."""
        return self.devices > 1 or self.strategy != "auto"


class Reading(Strict):
    """The settings for reading a data file, where the file itself is ambiguous."""

    variables: Annotated[list[str] | dict[str, str], BeforeValidator(_split_names)] | None = None
    axes: Annotated[list[str], BeforeValidator(_split_names)] | None = None  # such as [t, x]
    coordinates: dict[str, str] | None = None  # the variable of each axis, such as {t: time}
    dx: Positive | list[Positive] | None = None
    dt: Positive | None = None
    duplicate_end: bool | None = None
    centring: Literal["nodes", "cells"] | None = None
    part: Literal["real", "imag", "abs"] | None = None  # of complex values
    decimal: Literal[".", ","] | None = None
    allow_mismatch: bool = False


class Data(Reading):
    """The settings of the data's source, set sizes and coarsening."""

    name: Literal["generated", "file"] = "generated"
    train: Count = 100
    validation: Count = 50
    test: Count = 100
    path: Paths | None = None
    test_path: Paths | None = None
    test_dt: Positive | None = None
    coarsen: Annotated[Real, Field(ge=1, le=10**6)] = 1
    restriction: Literal["auto", "subsample", "average", "filter"] = "auto"
    save: bool = False  # write the training and validation sets as NetCDF


class Wandb(Strict):
    """The settings of Weights & Biases logging."""

    mode: Annotated[Literal["offline", "dryrun", "online", "disabled"], Word] = Field(
        default_factory=lambda: os.environ.get("WANDB_MODE") or "offline", validate_default=True
    )
    project: str = "mfpl"
    entity: str | None = None


class Limits(Strict):
    """The limits on a run's memory and floating-point work."""

    memory_gb: Positive = 8.0
    teraflops: Positive = 20.0


class Settings(Strict):
    """The complete, validated settings of a run."""

    equation: dict[str, Any]  # the mapping of an equation file
    m: Annotated[int, Field(ge=1, le=10**8)]
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    tolerance: Positive | None = None
    fidelity: Fidelity
    cnn: Cnn
    training: Training
    optimizer: dict[str, Any]  # each of these three has a _target_, and its keyword arguments
    scheduler: dict[str, Any]
    loss: dict[str, Any]
    trainer: dict[str, Any] = {}  # further arguments of Lightning's Trainer
    callbacks: dict[str, dict[str, Any]] = {}  # Lightning's, each with a _target_
    data: Data = Data()
    wandb: Wandb = Field(default_factory=Wandb)
    limits: Limits = Limits()
    objective: str = DEFAULT_OBJECTIVE  # the metric that a job returns to Hydra's sweeper
    report: bool = True
    progress: bool = True
    sweep: dict[str, Any] = {}  # free variables for a sweep's file

    def replace_groups(self, **groups: dict[str, Any]) -> Settings:
        """Return a copy with the values in `groups` replaced, as in `data={"coarsen": 2}`."""
        return self.model_copy(
            update={key: getattr(self, key).model_copy(update=v) for key, v in groups.items()}
        )


def build_empty_settings(model: type[BaseModel] = Settings) -> dict[str, Any]:
    """Return the nested keys of `model` with no values, on top of which Hydra composes."""

    def build_default(kind: Any) -> Any:
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            return build_empty_settings(kind)
        return {} if getattr(kind, "__origin__", None) is dict else None

    return {name: build_default(field.annotation) for name, field in model.model_fields.items()}
