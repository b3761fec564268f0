import numpy as np
import torch

from tksg.bundle.manifest import SearchConfig
from tksg_calibration.compression.pruning_updates import Pruner
from tksg_train.config import ModelConfig, TrunkConfig
from tksg_train.model.tksg import Tksg


@torch.enable_grad()
def test_copied_neurons_and_an_unheard_head_go_first_and_change_nothing():
    torch.manual_seed(0)
    model = Tksg(
        ModelConfig(trunk=TrunkConfig("", 8, (2, 1), (2, 4), 4), width=16, heads=2, layers=1),
        30,
        SearchConfig(max_tokens=8),
        14,
    ).eval()
    shifted, last = model.trunk.layers[0].blocks[1], model.trunk.layers[1].blocks[0]
    with torch.no_grad():
        for block in (shifted, last):
            block.attn.relative_position_bias_table.normal_()
        shifted.mlp.fc1.weight[5], shifted.mlp.fc1.bias[5] = shifted.mlp.fc1.weight[9], shifted.mlp.fc1.bias[9]
        last.attn.proj.weight[:, 4:8] = 0
    pixels = torch.randn(40, 32, 32)
    pruner = Pruner(model, pixels[:32], lambda *_: None)
    trunk = pruner.cut(2)
    assert trunk.config.kept == ((2, 32), (2, 31), (3, 64))
    with torch.no_grad():
        np.testing.assert_allclose(trunk(pixels[32:]), model.trunk(pixels[32:]), atol=2e-3)
        assert pruner.cut(len(pruner.cuts))(pixels).isfinite().all()
