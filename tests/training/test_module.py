"""Training under a head that is already solved, as in the `fit_metric` recipe."""

import copy

import pytest
import pytorch_lightning as pl
import torch
from labelled_tasks import build_trainer
from pair_tasks import build_metric_task, build_pairs
from torch.utils.data import DataLoader, TensorDataset

import grabtorch
from grabtorch import GRAB, Descriptor, MetricHead, ScaleLearner, ScaleWeights

CPU = torch.device("cpu")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def image_task():
    """A learner with a solved head, and a `(first, second, same)` batch of 24 pairs."""
    descriptor = Descriptor(GRAB([3, 5], grid=(1, 2), patterns="uniform"), ScaleWeights(2, 2))
    images, pairs, head = torch.rand(24, 12, 12), build_pairs(12), MetricHead(descriptor.length, 6)
    grabtorch.fit_metric(descriptor, head, {"faces": images}, pairs)
    return ScaleLearner(descriptor, head), (*images[pairs.photos.T], pairs.same)


def test_a_tuple_batch_is_scored_pair_by_pair(image_task):
    learner, (first, second, same) = image_task
    expected = learner.head(learner.descriptor(first), learner.descriptor(second))
    torch.testing.assert_close(learner((first, second, same)), expected)
    torch.testing.assert_close(learner({"faces": torch.stack([first, second], 1)}), expected)


def test_training_on_tuple_batches_equals_adam_with_linear_decay(image_task):
    learner, (first, second, same) = image_task
    descriptor, head = copy.deepcopy((learner.descriptor, learner.head))
    optimizer = torch.optim.Adam([{"params": x.parameters()} for x in (descriptor, head)])
    for decay in (1, 2 / 3, 1 / 3):
        for group, rate in zip(optimizer.param_groups, (0.03, 0.009), strict=True):
            group["lr"] = rate * decay
        optimizer.zero_grad()
        scores = head(descriptor(first), descriptor(second))
        torch.nn.functional.binary_cross_entropy_with_logits(scores, same.float()).backward()
        optimizer.step()
    loader = DataLoader(TensorDataset(first, second, same), batch_size=24)
    build_trainer(max_epochs=3).fit(learner.train(), loader)
    expected = [*descriptor.parameters(), *head.parameters()]
    torch.testing.assert_close(list(learner.parameters()), expected, atol=1e-4, rtol=0)


def test_each_parameter_has_the_learning_rate_of_its_kind():
    grab = GRAB([3, 5], grid=(1, 2), temperature=0.02, learn=("scales", "threshold", "temperature"))
    descriptor = Descriptor(grab, ScaleWeights(2, 2, num_cues=3))
    grab.filters, descriptor.stem = torch.nn.Parameter(torch.ones(1)), torch.nn.Linear(1, 1, False)
    learner = ScaleLearner(descriptor, MetricHead(descriptor.length, 2), learning_rate=0.1)
    learner.head.threshold.requires_grad_(False)
    learner.trainer = build_trainer(max_epochs=-1, max_steps=4)
    names = {parameter: name for name, parameter in learner.named_parameters()}
    groups = learner.configure_optimizers()["optimizer"].param_groups
    actual = {names[parameter]: group["lr"] for group in groups for parameter in group["params"]}
    expected = {
        "descriptor.grab.learned.scales": 0.3,
        "descriptor.grab.learned.threshold": 0.003,
        "descriptor.grab.learned.temperature": 0.1,
        **{f"descriptor.weights.{name}_logits": 0.1 for name in ("scale", "local", "region")},
        **{f"descriptor.weights.gate.{name}": 0.03 for name in ("0.weight", "0.bias", "2.weight")},
        "head.log_sharpness": 0.03,
        "descriptor.grab.filters": 0.013,
        "descriptor.stem.weight": 0.1 / 30,
    }
    assert actual == pytest.approx(expected)


class FailingLearner(ScaleLearner):
    """Has a NaN loss in its third step only."""

    def forward(self, batch):
        if self.global_step == 2:
            self.valid_parameters = [x.detach().clone() for x in self.parameters()]
        return super().forward(batch) * (torch.nan if self.global_step == 2 else 1)


@pytest.mark.parametrize(("checkpoint_interval", "step_count"), [(4, 4), (None, 5)])
def test_a_deferred_loss_check_precedes_updates_and_checkpoints(
    tmp_path, checkpoint_interval, step_count
):
    descriptor, head, inputs, pairs = build_metric_task(CPU)
    grabtorch.fit_metric(descriptor, head, inputs, pairs)
    learner = FailingLearner(descriptor, head)
    callback = pl.callbacks.ModelCheckpoint(tmp_path, every_n_train_steps=checkpoint_interval)
    trainer = build_trainer(
        accelerator=DEVICE.type, max_epochs=2, callbacks=callback, enable_checkpointing=True
    )
    with pytest.raises(FloatingPointError, match="nan in epoch 1"):
        trainer.fit(learner, grabtorch.PairDataModule(inputs, pairs, pairs, batch_size=8))
    assert trainer.global_step == step_count  # the steps after the third did not read the loss
    assert descriptor.weights.local_logits.abs().max() > 0
    torch.testing.assert_close(
        list(learner.parameters()), learner.valid_parameters, rtol=0, atol=0, check_device=False
    )
    assert not list(tmp_path.iterdir())


def fit_with_trainer(build_loader=None, **options):
    """Returns the trainer and the fitted descriptor's weights, which start at 0."""
    descriptor, head, inputs, pairs = build_metric_task(CPU)
    trainer = build_trainer(**options)

    def train(training, validation):
        data = grabtorch.PairDataModule(inputs, training, validation, batch_size=6)
        trainer.fit(ScaleLearner(descriptor, head).train(), (build_loader or (lambda x: x))(data))

    grabtorch.fit_metric(descriptor, head, inputs, pairs, train)
    assert head.projection.isfinite().all()
    return trainer, descriptor.weights.local_logits.detach()


def build_stopping_callback():
    return pl.callbacks.EarlyStopping("val_loss", min_delta=99, patience=1)


@pytest.mark.parametrize(
    ("options", "step_count"),
    [
        ({"max_epochs": -1, "callbacks": build_stopping_callback()}, 4),
        ({"max_epochs": -1, "min_steps": 6, "callbacks": build_stopping_callback()}, 6),
        ({"max_time": {"days": 1}, "callbacks": build_stopping_callback()}, 4),
        ({"max_time": {"milliseconds": 1}}, 1),
        ({"max_steps": 3}, 3),
        ({"max_epochs": 2, "accumulate_grad_batches": 2}, 2),
        ({"fast_dev_run": True}, 1),
        ({"max_epochs": 0}, 0),
        ({"max_steps": 0}, 0),
    ],
    ids=lambda value: ",".join(value) if isinstance(value, dict) else None,
)
def test_every_stopping_condition_trains(options, step_count):
    trainer, weights = fit_with_trainer(**options)
    assert trainer.global_step == step_count
    assert bool(weights.abs().max() > 0.01) == (step_count > 0)


def test_a_loader_of_unknown_length_trains():
    def build_generator(data):
        return (batch for batch in data.train_dataloader())

    trainer, weights = fit_with_trainer(build_generator, max_epochs=1)
    assert trainer.global_step == 2
    assert weights.abs().max() > 0.01


@pytest.mark.parametrize("precision", ["64-true", "bf16-true", "16-true", "bf16-mixed"])
def test_every_precision_trains_as_float32(precision):
    expected = fit_with_trainer(max_epochs=2)[1]
    actual = fit_with_trainer(max_epochs=2, precision=precision)[1]
    torch.testing.assert_close(actual, expected, atol=0.2 * float(expected.abs().max()), rtol=0)


@pytest.mark.parametrize("precision", ["bf16-true", "16-true", "bf16-mixed"])
def test_half_precision_trains_the_operator(precision):
    grab = GRAB([3, 5], grid=(1, 2), temperature=0.05, learn=("scales", "threshold", "temperature"))
    descriptor = Descriptor(grab, ScaleWeights(2, 2, num_cues=3))
    inputs = {"faces": torch.rand(24, 12, 12), "cues": torch.rand(24, 2, 3)}
    head, pairs = MetricHead(descriptor.length, 6), build_pairs(12)
    grabtorch.fit_metric(descriptor, head, inputs, pairs)
    trainer = build_trainer(max_steps=2, precision=precision)
    trainer.fit(
        ScaleLearner(descriptor, head).train(), grabtorch.PairDataModule(inputs, pairs, pairs)
    )
    assert 0 < (grab.scales - torch.tensor([[3], [5]])).abs().max() < 1
