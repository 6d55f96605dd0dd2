"""One-sided SOAP (Vyas et al., 2024), and Adam as its special case.

Adam scales each weight's step independently, so it converges slowly on correlated inputs, such as
a control and its moving average. SOAP runs Adam in the eigenbasis of each layer's gradient
covariance. For small layers, the change of basis is cheap.

Checkpoints store the class names, and these keys of each parameter's state:

    step         The number of updates so far.
    exp_avg      Adam's first moment, in the eigenbasis.
    exp_avg_sq   Adam's second moment, in the eigenbasis.
    moments      For each layer, the decayed sum of `gradient @ gradient.T`: the covariance.
    axes         For each layer, the eigenvectors of that covariance, as columns.
"""

from collections.abc import Callable, Mapping
from inspect import unwrap
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import Optimizer, ParamsT

from hoverpilot.learn.policies.mlp import Mlp

COVARIANCE_DECAY = 0.95
BASIS_UPDATE_INTERVAL_STEPS = 16
EARLY_BASIS_UPDATE_STEPS = (1, 2, 4, 8)
"""Additional updates of the eigenbasis, while the covariance still changes quickly."""

type LayerSplitter = Callable[[Any], list[Any]]
"""Returns views of the (inputs, outputs) matrices in an array with a parameter's layout."""


class Soap(Optimizer):
    """Adam in the eigenbasis of the input side of each layer's gradient covariance.

    Args:
        params: Parameters or parameter groups, as for any torch optimizer.
        layer_splitters: The splitter of each parameter to precondition. Others get plain Adam.
        lr, betas, eps: As for `torch.optim.Adam`.
    """

    # Their decorators import torch's compiler, which takes as long as importing torch.
    add_param_group = unwrap(Optimizer.add_param_group)
    zero_grad = unwrap(Optimizer.zero_grad)
    state_dict = unwrap(Optimizer.state_dict)
    load_state_dict = unwrap(Optimizer.load_state_dict)

    def __init__(
        self,
        params: ParamsT,
        layer_splitters: Mapping[Tensor, LayerSplitter],
        lr: float = 0.01,
        betas: tuple[float, float] = (0.8, 0.99),
        eps: float = 1e-4,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps})
        self.layer_splitters = layer_splitters

    def step(self, closure: Any = None) -> Any:
        """Update every parameter that has a gradient. Return the result of `closure`, if any."""
        loss = closure() if closure else None
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    self._update_parameter(parameter, parameter.grad, group)
        return loss

    def _update_parameter(self, parameter: Tensor, grad: Tensor, group: dict[str, Any]) -> None:
        """Rotate `grad` into the eigenbasis, compute Adam's step, and rotate that step back."""
        split_layers = self.layer_splitters.get(parameter, lambda array: [])
        state = self.state[parameter]
        if not state:
            state |= _create_state(grad, split_layers)
        step = int(state["step"])
        first_moment = _view_as_array(state["exp_avg"])
        second_moment = _view_as_array(state["exp_avg_sq"])
        bases = [_view_as_array(basis) for basis in state.get("axes", ())]
        gradient = _view_as_array(grad.clone())

        for index, (layer, basis) in enumerate(zip(split_layers(gradient), bases, strict=True)):
            covariance = _view_as_array(state["moments"][index])
            covariance[:] = COVARIANCE_DECAY * covariance + layer @ layer.T
            if step in EARLY_BASIS_UPDATE_STEPS or step % BASIS_UPDATE_INTERVAL_STEPS == 0:
                _update_basis(
                    basis,
                    state["moments"][index],
                    split_layers(first_moment)[index],
                    split_layers(second_moment)[index],
                )
            layer[:] = basis.T @ layer

        step += 1
        state["step"] = step
        beta1, beta2 = group["betas"]
        first_moment += (1 - beta1) * (gradient - first_moment)
        second_moment += (1 - beta2) * (gradient * gradient - second_moment)
        direction = first_moment / ((second_moment / (1 - beta2**step)) ** 0.5 + group["eps"])
        for layer, basis in zip(split_layers(direction), bases, strict=True):
            layer[:] = basis @ layer
        _view_as_array(parameter)[...] -= group["lr"] / (1 - beta1**step) * direction


class Adam(Soap):
    """SOAP without preconditioning. Unlike `torch.optim.Adam`, it does not import the compiler."""

    def __init__(self, params: ParamsT, lr: float = 1e-3, eps: float = 1e-5) -> None:
        super().__init__(params, layer_splitters={}, lr=lr, betas=(0.9, 0.999), eps=eps)


def create_optimizer(
    name: str, module: nn.Module, parameter_groups: list[list[nn.Parameter]]
) -> Soap:
    """Create the optimizer `name`, "adam" or "soap", with a learning rate for each group.

    SOAP preconditions every `Mlp` in `module`.
    """
    params = [{"params": group} for group in parameter_groups]
    if name == "adam":
        return Adam(params)
    networks = [submodule for submodule in module.modules() if isinstance(submodule, Mlp)]
    return Soap(params, {network.packed: network.get_layer_matrices for network in networks})


def _create_state(gradient: Tensor, split_layers: LayerSplitter) -> dict[str, Any]:
    """Return the initial state of a parameter: zero moments and identity bases."""
    bases = [torch.eye(len(layer), device=gradient.device) for layer in split_layers(gradient)]
    return {
        "exp_avg": torch.zeros_like(gradient),
        "exp_avg_sq": torch.zeros_like(gradient),
        "axes": bases,
        "step": 0,
        "moments": [torch.zeros_like(basis) for basis in bases],
    }


def _update_basis(basis: Any, covariance: Tensor, first_moment: Any, second_moment: Any) -> None:
    """Set one layer's `basis` to the eigenvectors of `covariance`, and rotate Adam's moments."""
    eigenvectors = _view_as_array(torch.linalg.eigh(covariance).eigenvectors)
    rotation = eigenvectors.T @ basis
    first_moment[:] = rotation @ first_moment
    second_moment[:] = rotation**2 @ second_moment
    basis[:] = eigenvectors


def _view_as_array(tensor: Tensor) -> Any:
    """Return a detached view: a NumPy array on a CPU, where that has less overhead than torch."""
    return tensor.detach().numpy() if tensor.is_cpu else tensor.detach()
