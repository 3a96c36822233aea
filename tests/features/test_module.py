import pytest
import torch

from grabtorch import GRAB, grab_histograms


class TestLearnableLayer:
    LEARNABLE = ("scales", "threshold", "temperature", "mask")

    def test_starts_at_its_settings_and_every_parameter_gets_a_gradient(self):
        settings = {"threshold": 0.01, "temperature": 0.05, "mask": torch.rand(9, 9)}
        layer, images = GRAB([3, (5, 7)], learn=self.LEARNABLE, **settings), torch.rand(2, 9, 9)
        torch.testing.assert_close(layer(images), GRAB([3, (5, 7)], **settings)(images))
        layer(images).square().sum().backward()
        inputs = {name: getattr(layer, name).detach().requires_grad_() for name in self.LEARNABLE}
        grab_histograms(images, **inputs).square().sum().backward()
        expected = {name: value.grad for name, value in inputs.items()}
        expected["temperature"] *= 0.05  # the parameter is its logarithm
        torch.testing.assert_close({k: v.grad for k, v in layer.learned.items()}, expected)

    def test_values_stay_valid_after_any_optimizer_step(self):
        layer = GRAB([3], temperature=0.05, mask=torch.ones(9, 9), learn=self.LEARNABLE)
        for parameter in layer.parameters():
            parameter.data -= 500
        assert layer.scales.tolist() == [[503, 503]]  # reflected about 3
        assert layer.temperature.log().tolist() == pytest.approx([-18])
        assert layer.mask.unique().tolist() == [499]
        # Every difference exceeds the threshold of -500, so all pixels have the code 255.
        torch.testing.assert_close(layer(torch.rand(9, 9)), torch.eye(256)[255].expand(1, 64, -1))

    def test_recovers_a_scale_by_gradient_descent(self):
        images = torch.nn.functional.interpolate(torch.rand(4, 1, 6, 6), 32, mode="bicubic")
        target = GRAB([(8.4, 4.6)], grid=(2, 2), temperature=0.05)(images)
        layer = GRAB([6], grid=(2, 2), temperature=0.05, learn=["scales"])
        optimizer = torch.optim.Rprop(layer.parameters(), lr=0.2)
        for _ in range(50):
            optimizer.zero_grad()
            (layer(images) - target).square().sum().backward()
            optimizer.step()
        torch.testing.assert_close(layer.scales, torch.tensor([[8.4, 4.6]]), atol=0.05, rtol=0)

    @pytest.mark.parametrize(
        ("settings", "message"),
        [
            ({"learn": ["scales"], "temperature": None}, "need a temperature"),
            ({"learn": ["scales"], "scales": [1]}, "3 or more"),
            ({"learn": ["scales"], "blur": "scale"}, "fixed blur"),
            ({"learn": ["mask"]}, "initial mask="),
            ({"threshold": torch.nn.Parameter(torch.zeros(()))}, r"learn=\['threshold'\]"),
            ({"learn": ["grid"]}, "'grid'"),
        ],
    )
    def test_an_invalid_learn_setting_raises(self, settings, message):
        with pytest.raises(ValueError, match=message):
            GRAB(**{"scales": [3], "temperature": 0.1} | settings)

    def create_layer(self):
        settings = {"threshold": 0.01, "temperature": 0.05, "mask": torch.ones(9, 9)}
        return GRAB([3, (5, 7.3)], grid=(2, 2), learn=self.LEARNABLE, **settings)

    def test_weight_decay_pulls_towards_the_initial_values(self):
        layer, initial = self.create_layer(), self.create_layer()
        layer.load_state_dict({name: x + 0.5 for name, x in initial.state_dict().items()})
        optimizer = torch.optim.AdamW(layer.parameters(), lr=0.5, weight_decay=1)
        for parameter in layer.parameters():
            parameter.grad = torch.zeros_like(parameter)
        for _ in range(30):
            optimizer.step()
        for name in self.LEARNABLE:
            torch.testing.assert_close(getattr(layer, name), getattr(initial, name))

    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
    def test_state_dict_holds_the_values_and_loads_exactly(self, dtype):
        layer = self.create_layer().to(dtype)
        assert torch.equal(layer.state_dict()["learned.scales"], torch.tensor([[3, 3], [5, 7.3]]))
        state = {name: x * torch.rand_like(x) for name, x in layer.state_dict().items()}
        layer.load_state_dict(state)
        assert torch.equal(layer.threshold, state["learned.threshold"])
        torch.testing.assert_close(dict(layer.state_dict()), state, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("options", [{}, {"temperature": 0.05, "learn": ["scales", "temperature"]}])
def test_half_precision_model_rounds_only_the_result(dtype, options):
    model = torch.nn.Sequential(GRAB([3, 7.3], grid=(1, 1), **options), torch.nn.Linear(256, 2))
    images = torch.rand(2, 40, 40).to(dtype)
    with torch.autocast("cpu", torch.bfloat16):
        expected = model[0](images)
    assert expected.dtype == torch.float32
    model.to(dtype)(images).sum().backward()
    assert torch.equal(model[0](images), expected.to(dtype))
    assert all(parameter.grad.dtype == dtype for parameter in model.parameters())
    assert torch.equal(model.float()[0](images), expected)
