"""The bytes that a step cannot avoid reading, and the products that it cannot avoid making."""

from model_tools.config import ModelConfig
from model_tools.quantised import QuantisedModel


def weight_payload(model: QuantisedModel, *, classifier: bool = True) -> float:
    """A byte for each int8 matrix weight that a step uses, and half for int4."""
    weights = _matrix_weights(model, classifier=classifier)
    return sum(count * model.formats[name].bits / 8 for name, count in weights.items())


def _matrix_weights(model: QuantisedModel, *, classifier: bool) -> dict[str, int]:
    shapes = model.config.tensor_shapes()
    names = [name for name in model.formats if name.startswith("layers.")]
    if classifier:
        names.append("embedding" if model.config.tied else "classifier")
    return {name: shapes[name][0] * shapes[name][1] for name in names}


def state_elements(config: ModelConfig) -> int:
    """An xLSTM's C, n and m, or a Mamba's states and the inputs that its convolution needs."""
    if config.family == "mamba":
        return config.layers * config.hidden * (config.head_dim + config.conv_kernel - 1)
    return config.layers * config.heads * ((config.value_dim + 1) * config.head_dim + 1)


def step_payload(model: QuantisedModel, position: int, tokens: int, *, classifier: bool) -> float:
    """The weights, and each cached K and V element that the step's tokens see, counted once.

    A recurrent state counts two bytes an element each way, though the core keeps four.
    """
    config = model.config
    if config.recurrent:
        return weight_payload(model, classifier=classifier) + 4 * state_elements(config) * tokens
    oldest = max(position + 1 - (config.window or config.context), 0)
    elements = 2 * config.layers * config.kv_heads * config.head_dim
    return weight_payload(model, classifier=classifier) + elements * (position + tokens - oldest)


def step_macs(model: QuantisedModel, position: int, tokens: int, *, samples: int) -> int:
    """The array's multiply-adds: the layers' for each token, and the classifier's for a sample."""
    config = model.config
    macs = tokens * sum(_matrix_weights(model, classifier=False).values())
    macs += samples * config.vocab * config.dim
    if config.recurrent:
        return macs
    seen = (min(at + 1, config.window or at + 1) for at in range(position, position + tokens))
    return macs + 2 * config.layers * config.heads * config.head_dim * sum(seen)
