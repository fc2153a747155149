"""Feature maps of real pretrained networks, which `transformers` fetches from Hugging Face."""

from functools import cache

import numpy as np

DINO = "facebook/dinov2-small"
RESNET = "microsoft/resnet-50"
VIT = "google/vit-base-patch16-224"
_MEAN, _SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's.


@cache
def model(name):
    from transformers import AutoModel

    return AutoModel.from_pretrained(name).eval()


def dino(photo, scale=1.0):
    """DINOv2's last "tokens" and "keys", each (h, w, 384), of an RGB photograph resized so."""
    network, kept = model(DINO), {}
    batch, grid = _batch(photo, 14, scale)
    attention = network.encoder.layer[-1].attention
    keys = next(
        part for name, part in attention.named_modules() if name.endswith(("key", "k_proj"))
    )
    with keys.register_forward_hook(lambda _, __, output: kept.update(keys=output)):
        kept["tokens"] = _run(network, batch).last_hidden_state
    return {name: each[0, 1:].reshape(*grid, -1).numpy() for name, each in kept.items()}


def resnet(photo, scale=1.0):
    """ResNet-50's stages 2 to 4 by their numbers, each (h, w, C), at strides of 8, 16 and 32."""
    stages = _run(model(RESNET), _batch(photo, 14, scale)[0], output_hidden_states=True)
    return {k: stages.hidden_states[k][0].movedim(0, 2).numpy() for k in (2, 3, 4)}


def vit(photo):
    """A supervised ViT's tokens, (h, w, 768). No shipped weights are fitted on them."""
    batch, grid = _batch(photo, 16, 1.0)
    found = _run(model(VIT), batch, interpolate_pos_encoding=True, output_hidden_states=True)
    return found.hidden_states[9][0, 1:].reshape(*grid, -1).numpy()


def _batch(photo, patch, scale):
    import torch

    grid = [max(round(side * scale / patch), 1) for side in photo.shape[:2]]
    plain = torch.from_numpy(np.float32((photo / 255 - _MEAN) / _SPREAD)).permute(2, 0, 1)[None]
    size = [patch * side for side in grid]
    return torch.nn.functional.interpolate(plain, size, mode="bicubic", antialias=scale < 1), grid


def _run(network, batch, **options):
    import torch

    with torch.no_grad():
        return network(batch, **options)
