from spikewise.training.health import describe_stuck_layers
from tests.inference.saved_models import stripes, untrained


def test_a_saturated_layer_is_named():
    model = untrained().model
    assert "Saturated" not in " ".join(describe_stuck_layers(model, stripes()))
    model.stem[0].norm.bias.data.fill_(1e3)
    texts = describe_stuck_layers(model, stripes())
    assert any(text.startswith("Saturated after the first epoch: stem.0") for text in texts)
