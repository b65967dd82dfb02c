"""Training any model on any loader."""

import contextlib
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import optax
from flax import nnx

from jgraph.data import Dataset, HeteroDataset
from jgraph.data.dataset import has_weights
from jgraph.data.handmade import check_dataset
from jgraph.distributed import coordination
from jgraph.distributed.devices import connected_mesh
from jgraph.errors import InputError, check_positive
from jgraph.kernels.choice import check_same_kernels
from jgraph.loaders import FullBatchLoader, GraphLoader, Loader
from jgraph.sharding import Layout, Single
from jgraph.training.hooks import Hook
from jgraph.training.identity import TASK, check_same_code, identity_of, placement
from jgraph.training.loop import DivergedError, Loop
from jgraph.training.losses import ClassWeights
from jgraph.training.objective import Metrics, Mode, Monitor, OutputLoss, make_objective
from jgraph.training.optimizer import make_optimizer
from jgraph.training.preemption import Stopped
from jgraph.training.result import repeat
from jgraph.training.run import Run
from jgraph.training.run_folder import Duration, Identity, RunFolder, summarising
from jgraph.training.trainer import LoaderTrainer


def fit(
    model: nnx.Module | Callable[[nnx.Rngs], nnx.Module],
    data: Dataset | Loader,
    *,
    layout: Layout | None = None,
    optimizer: optax.GradientTransformation | None = None,
    loss: Callable[..., Any] | OutputLoss | None = None,
    metrics: Metrics = None,
    monitor: str | None = None,
    mode: Mode | None = None,
    class_weights: ClassWeights = None,
    epochs: int = 200,
    patience: int | None = None,
    seed: int = 0,
    seeds: int = 1,
    hooks: Sequence[Hook] = (),
    out: str | os.PathLike[str] | RunFolder | None = None,
    eval_every: int = 1,
    checkpoint_every: int = 100,
    progress: bool = True,
) -> Run:
    """Train a copy of a model, and return its best epoch with the scores and the history.

    Args:
        model: an NNX module that is called as `model(graph)`, or a function that makes one from
            `nnx.Rngs`. It returns a row for each node, or for each graph of a set.
        data: a `Dataset` or a loader. One graph is trained whole, and a set in batches of 32.
        layout: how the graph is spread over devices; by default `Single()`.
        optimizer: any of Optax, which sees the parameters as a dict by dotted name. For
            one graph the default is Adam at 0.01 with a weight decay of
            5e-4, and for a set AdamW at 0.001 with 0.01.
        loss: `loss(model, batch)`, which returns a scalar or `(scalar, {name: scalar})`. The
            default follows the labels: cross-entropy, its sigmoid form, or the squared error;
            for a set of graphs that is monitored by `mae`, the absolute error.
        metrics: a list of names out of `accuracy`, `macro_f1`, `micro_f1`, `roc_auc`,
            `average_precision`, `mae`, `rmse` and `r2`, or a dict from your own names to those or
            to functions `f(outputs, labels, mask)` of NumPy arrays. The default follows the labels.
        monitor: the metric, or `loss`, whose validation value chooses the best epoch; by default
            the first.
        mode: whether its `max` or its `min` is best, or the `last` epoch is kept. For a function of
            yours the default is `min` if its name has loss, error, mse, mae or mape in it.
        class_weights: for the default loss, `balanced` or a weight for each class.
        epochs: the most passes over the training data.
        patience: stop after so many epochs without a better validation score.
        seed: seeds the shuffling, and the model if it is given as a function.
        seeds: train from so many seeds, counted from `seed`, and report the mean and the deviation.
        hooks: instances of `Hook`, which are called in this order.
        out: a folder for the logs, the checkpoints and the result. If it holds this run already,
            training resumes. Without it nothing is written.
        eval_every: evaluate after so many epochs, and after the last.
        checkpoint_every: save after so many epochs or a minute, whichever is first.
        progress: show a progress bar on standard error.

    Raises:
        InputError: if the arguments do not go together, or `out` holds another run.
        FloatingPointError: if the loss stops being finite.
    """
    check_positive(epochs=epochs, seeds=seeds, eval_every=eval_every)
    check_positive(checkpoint_every=checkpoint_every, patience=1 if patience is None else patience)
    duration = Duration(epochs, patience, eval_every, checkpoint_every)
    loader, shown = _as_loader(data), progress and coordination.is_first()
    if isinstance(data, Loader) and not isinstance(out, RunFolder):
        check_dataset(data.dataset)
    if seeds > 1 and isinstance(model, nnx.Module):
        raise InputError(
            "`seeds` needs a new model for each: give `model` as a function of nnx.Rngs, such as "
            "lambda rngs: GCN(..., rngs=rngs)"
        )
    monitors: list[Monitor] = []

    @_naming_negative_weights(loader.dataset)
    def run_one(seed: int, out: str | os.PathLike[str] | RunFolder | None) -> Run:
        module = model if isinstance(model, nnx.Module) else _made(model, seed)
        trainer = make_trainer(
            module,
            loader,
            layout=layout,
            optimizer=optimizer,
            loss=loss,
            metrics=metrics,
            monitor=monitor,
            mode=mode,
            class_weights=class_weights,
            seed=seed,
            hooks=hooks,
        )
        monitors.append(trainer.monitor)
        if patience is not None and not (trainer.monitor.mode != "last" and _validates(trainer)):
            raise InputError("`patience` needs a validation split that chooses the best epoch")
        if out is None or isinstance(out, RunFolder):
            loop = Loop(trainer, duration, out)
            result = loop.run(placement(loader), shown)
        else:
            trainer.check()
            identity = identity_of(trainer, duration, seed, class_weights)
            folder = RunFolder(out, identity)
            loop = Loop(trainer, duration, folder, partial(check_same_code, trainer, folder))
            result = _exiting_on_sigterm(partial(loop.run, placement(loader), shown))
        return Run(trainer.train_state.portable_model(), result, loop.rows, loader)

    if seeds == 1:
        return run_one(seed, out)
    assert not isinstance(out, RunFolder)
    runs = []

    def run_seed(number: int) -> dict[str, Any]:
        runs.append(run_one(number, out and os.path.join(out, f"seed-{number}")))
        return runs[-1].result

    run_all = partial(repeat, "seed", range(seed, seed + seeds), run_seed, shown)
    if out is None:
        summary = run_all()
    else:
        settings = {"data": loader.dataset.name, "seed": seed, "seeds": seeds}
        identity = Identity(TASK, loader.dataset.digest(), settings, {"seed": 0, "seeds": 1}, {})
        summary = summarising(RunFolder(out, identity), run_all)
    best = max(runs, key=lambda run: monitors[0].rank(run.result))
    return Run(best.model, summary, best._rows, loader, runs)


def make_trainer(
    model: nnx.Module,
    data: Loader,
    *,
    layout: Layout | None = None,
    optimizer: optax.GradientTransformation | None = None,
    seed: int = 0,
    hooks: Sequence[Hook] = (),
    **objective: Any,
) -> LoaderTrainer:
    """Check the arguments of `fit`, and lay the data out."""
    layout = Single() if layout is None else layout
    _check_type("layout", layout, Layout, "a layout such as Halo(mesh)")
    for hook in hooks:
        _check_type("hooks", hook, Hook, "instances of jgraph.Hook")
    if optimizer is None and data.dataset.level == "graphs":
        optimizer = make_optimizer("adamw", optax.constant_schedule(1e-3), 0.01)
    elif optimizer is None:
        optimizer = make_optimizer("adam", optax.constant_schedule(0.01), 5e-4)
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")) or isinstance(
        optimizer, nnx.Optimizer
    ):
        raise TypeError(f"`optimizer` takes one such as optax.adam(0.01), not {optimizer!r:.80}")
    if not jax.tree.leaves(nnx.state(model, nnx.Param)):
        raise InputError("`model` has no nnx.Param to train")
    if not isinstance(layout, Single):
        _warn_of_flax_layers(model)
    _warn_of_unreached_labels(data.dataset)
    of_hooks = [name for hook in hooks for name in hook.metrics]
    chosen = make_objective(data.dataset, of_hooks=of_hooks, **objective)
    if (mesh := getattr(layout, "mesh", None)) is not None:
        connected_mesh(mesh.devices, mesh.axis_names)
    check_same_kernels()
    data.setup(model, layout, seed)
    return LoaderTrainer(model, data, optimizer, chosen, hooks)


def _warn_of_flax_layers(model: nnx.Module) -> None:
    for path, module in nnx.iter_graph(model):
        is_dropping = isinstance(module, nnx.Dropout) and module.rate > 0
        if is_dropping or isinstance(module, nnx.BatchNorm):
            name = "Dropout" if is_dropping else "BatchNorm"
            warnings.warn(
                f"{'.'.join(map(str, path))} is an nnx.{name}, whose results depend on the "
                "layout's padding and row order. For the same numbers on every layout, take "
                f"jgraph.layers.{name}",
                stacklevel=1,
            )


def _warn_of_unreached_labels(dataset: Dataset) -> None:
    if not isinstance(dataset, HeteroDataset) or dataset.level != "nodes":
        return
    targets = {target for _, _, target in dataset.metadata.relations}
    if targets and dataset.node_type not in targets:
        warnings.warn(
            f"no relation ends at {dataset.node_type}, so no message reaches its nodes. In Python, "
            "add the reverses by dataset.with_reverse_relations()",
            stacklevel=1,
        )


def _check_type(name: str, value: object, kind: type, wanted: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"`{name}` takes {wanted}, not {type(value).__name__}")


def _as_loader(data: Dataset | Loader) -> Loader:
    if isinstance(data, Loader):
        return data
    wanted = "a Dataset, such as jgraph.load or jgraph.data.from_pyg returns, or a Loader"
    _check_type("data", data, Dataset, wanted)
    check_dataset(data)  # Before a loader reads it.
    return GraphLoader(data) if data.level == "graphs" else FullBatchLoader(data)


def _made(make_model: Any, seed: int) -> nnx.Module:
    model = make_model(nnx.Rngs(seed)) if callable(make_model) else make_model
    _check_type("model", model, nnx.Module, "an nnx.Module, or a function that returns one")
    return model


def _validates(trainer: LoaderTrainer) -> bool:
    if any(trainer.monitor.metric in hook.metrics for hook in trainer.hooks):
        return True
    return any("val" in masks for _, masks in trainer.loader.evaluation())


@contextlib.contextmanager
def _naming_negative_weights(dataset: Dataset) -> Iterator[None]:
    """Readers refuse them, but a Dataset of the user's own may have them for a signed model."""
    try:
        yield
    except DivergedError as error:
        if has_weights(dataset) and (dataset.graph.edges < 0).any():
            raise DivergedError(
                f"{error} The graph also has negative edge weights, which give NaN in a GCN's "
                "propagation and in attention."
            ) from None
        raise


def _exiting_on_sigterm(train: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """A scheduler's signal ends the program as it would have, and without a traceback."""
    try:
        return train()
    except Stopped as stop:
        if stop.status != 128 + signal.SIGTERM:
            raise
        print(stop, file=sys.stderr)
        raise SystemExit(stop.status) from None
