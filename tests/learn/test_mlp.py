import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hoverpilot.learn.policies.mlp import Mlp


@given(st.lists(st.integers(1, 40), min_size=2, max_size=5), st.integers(1, 600))
@settings(derandomize=True, deadline=None, max_examples=30)
def test_fused_outputs_and_gradients_match_torch(layer_sizes, row_count):
    torch.manual_seed(row_count)
    network = Mlp(layer_sizes)
    inputs = 3 * torch.randn(row_count, layer_sizes[0])
    with torch.no_grad():
        network.packed += 0.1 * torch.randn_like(network.packed)
        expected_outputs = network.compute_unfused(inputs)
        torch.testing.assert_close(network(inputs), expected_outputs, atol=1e-4, rtol=1e-4)

    def compute_gradient(forward):
        # Two forward passes share a backward pass, so each must keep its own activations.
        loss = (forward(inputs) * forward(inputs + 1)).mean()
        return torch.autograd.grad(loss, network.packed)[0]

    expected_gradient = compute_gradient(network.compute_unfused)
    torch.testing.assert_close(compute_gradient(network), expected_gradient, atol=1e-4, rtol=1e-3)
