import pytest
import torch

from hoverpilot.learn.checkpoint import copy_state_to_cpu
from hoverpilot.learn.optimizers import Soap, create_optimizer
from hoverpilot.learn.policies.mlp import Mlp

# An ill-conditioned regression: the target is the difference of two strongly correlated inputs.
GENERATOR = torch.Generator().manual_seed(0)
INPUTS = torch.randn(256, 1, generator=GENERATOR) + 0.05 * torch.randn(256, 6, generator=GENERATOR)
TARGETS = 10 * (INPUTS[:, :1] - INPUTS[:, 1:2])


def create_network_and_optimizer(optimizer_name):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = Mlp([6, 16, 1], 0.01)
    optimizer = create_optimizer(optimizer_name, network, [[network.packed]])
    optimizer.param_groups[0]["lr"] = 0.02
    return network, optimizer


def train_network(network, optimizer, step_count):
    """Take `step_count` gradient steps, and return the loss of the last."""
    for _ in range(step_count):
        optimizer.zero_grad()
        loss = (network(INPUTS) - TARGETS).square().mean()
        loss.backward()
        optimizer.step()
    return loss.item()


def test_soap_converges_faster_than_adam_on_correlated_inputs():
    def compute_final_loss(optimizer_name, step_count=120):
        network, optimizer = create_network_and_optimizer(optimizer_name)
        for step in range(step_count):
            optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / step_count)
            loss = train_network(network, optimizer, 1)
        return loss

    assert compute_final_loss("soap") < compute_final_loss("adam") / 3


@pytest.mark.parametrize("optimizer_name", ["adam", "soap"])
def test_restored_optimizer_resumes_exactly(optimizer_name):
    network, optimizer = create_network_and_optimizer(optimizer_name)
    restored_network, restored_optimizer = create_network_and_optimizer(optimizer_name)
    train_network(network, optimizer, 11)
    restored_network.load_state_dict(network.state_dict())
    restored_optimizer.load_state_dict(copy_state_to_cpu(optimizer.state_dict()))
    expected_loss = train_network(network, optimizer, 12)
    assert train_network(restored_network, restored_optimizer, 12) == expected_loss


def test_soap_without_preconditioning_matches_torch_adam():
    adam_parameter = torch.nn.Parameter(INPUTS[0].clone())
    soap_parameter = torch.nn.Parameter(INPUTS[0].clone())
    adam = torch.optim.Adam([adam_parameter], lr=0.01, betas=(0.8, 0.99), eps=1e-4)
    soap = Soap([soap_parameter], layer_splitters={})
    for parameter, optimizer in ((adam_parameter, adam), (soap_parameter, soap)):
        for _ in range(5):
            parameter.grad = parameter.detach().sin()
            optimizer.step()
    torch.testing.assert_close(soap_parameter, adam_parameter)
