"""A trained GRU in ONNX Runtime, on one thread and with its buffers bound in advance."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, helper, numpy_helper

from tools.frontier.entries import Job, feeding

_OPSETS = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]


@dataclass(frozen=True, eq=False)
class OnnxGru:
    """The `parameters` of a `tools.phones.gru.Gru` that is not residual."""

    parameters: Any
    spacing: int = 1  # interleaved sequences, which a block runs as one batch
    window: int = 1
    softmax: bool = False
    int8: bool = False

    def jobs(self, sample: np.ndarray, rows: int) -> dict[str, Job]:
        forms = {"products": False} if self.int8 else {"GRU operator": True, "products": False}
        sample = sample.astype(np.float32)
        return {name: feeding(self._pusher(rows, native), sample, rows) for name, native in forms.items()}

    def _pusher(self, rows: int, native: bool) -> Callable[[np.ndarray], np.ndarray]:
        batch, (inputs, units) = min(rows, self.spacing), self.parameters["entry"].shape
        session, layers = _session(self, rows // batch, batch, native), len(self.parameters["layers"])
        history = np.zeros((rows + self.window - 1, inputs // self.window), np.float32)
        windows = sliding_window_view(history.ravel(), inputs)[:: history.shape[1]]
        frames = history.reshape(1, -1) if rows == 1 else np.empty((rows, inputs), np.float32)
        outputs = np.empty((rows, len(self.parameters["exit_bias"])), np.float32)
        # States go round a ring of buffers, so none is ever copied.
        ring = np.zeros((self.spacing // batch + 1, layers, *[1] * native, batch, units), np.float32)
        bindings = itertools.cycle(
            [_bound(session, frames, outputs, ring[at], ring[at - 1]) for at in range(len(ring))]
        )
        kept, older, newest, run = (
            history[:-rows],
            history[rows:],
            history[-rows:],
            session.run_with_iobinding,
        )

        def push(block: np.ndarray) -> np.ndarray:
            if len(kept):
                kept[:] = older
            newest[:] = block
            if rows > 1:
                frames[:] = windows
            run(next(bindings)[0])
            return outputs.copy()

        return push


def _bound(session: Any, frames: np.ndarray, outputs: np.ndarray, old: np.ndarray, new: np.ndarray) -> Any:
    """The binding, and the arrays that must outlive it."""
    binding = session.io_binding()
    for bind, ports, arrays in (
        (binding.bind_input, session.get_inputs(), [frames, *old]),
        (binding.bind_output, session.get_outputs(), [outputs, *new]),
    ):
        for port, array in zip(ports, arrays, strict=True):
            bind(port.name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
    return binding, frames, outputs, old, new


@functools.lru_cache(2)
def _session(gru: OnnxGru, steps: int, batch: int, native: bool) -> onnxruntime.InferenceSession:
    graph, weights = _Graph(gru.int8), gru.parameters
    inputs, units = weights["entry"].shape
    oldest_first = weights["entry"].reshape(gru.window, -1, units)[::-1].reshape(inputs, units)
    hidden, olds, news = graph.Relu(graph.dense("frames", oldest_first, weights["entry_bias"])), {}, {}
    if native:
        hidden = graph.Reshape(hidden, [steps, batch, units])
    for number, layer in enumerate(weights["layers"]):
        old = f"state{number}"
        hidden, new = (_native_layer if native else _product_layer)(graph, layer, hidden, old, steps, batch)
        olds[old] = news[new] = [*[1] * native, batch, units]
    scores = graph.dense(graph.Reshape(hidden, [-1, units]), weights["exit"], weights["exit_bias"])
    outputs = {graph.Softmax(scores) if gru.softmax else scores: [steps * batch, len(weights["exit_bias"])]}
    whole = graph.closed({"frames": [steps * batch, inputs]} | olds, outputs | news)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.enable_mem_reuse = False  # saves a few percent of a step
    model = helper.make_model(whole, opset_imports=_OPSETS, ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _native_layer(graph: _Graph, layer: Any, hidden: str, old: str, steps: int, batch: int) -> Any:
    units = len(layer["recurrent"])
    order = np.arange(3 * units).reshape(3, -1)[[1, 0, 2]].ravel()  # ONNX has the update gate first
    matrices = (layer[name].T[None, order] for name in ("input", "recurrent"))
    bias = np.pad(layer["bias"][order], (0, 3 * units))[None]
    states, new = graph.GRU(
        hidden, *matrices, bias, "", old, hidden_size=units, linear_before_reset=1, gives=2
    )
    return graph.Reshape(states, [steps, batch, units]), new


def _product_layer(graph: _Graph, layer: Any, hidden: str, old: str, steps: int, batch: int) -> Any:
    units, driven = len(layer["recurrent"]), graph.dense(hidden, layer["input"], layer["bias"])
    if steps == 1:
        return (new := _cell(graph, layer, old, driven)), new
    body, shape = _Graph(graph.int8), [batch, units]
    new = _cell(body, layer, "old", "drive")
    loop = body.closed({"old": shape, "drive": [batch, 3 * units]}, {new: shape, body.Identity(new): shape})
    driven = graph.Reshape(driven, [steps, batch, 3 * units])
    last, states = graph.Scan(old, driven, body=loop, num_scan_inputs=1, gives=2)
    return graph.Reshape(states, [-1, units]), last


def _cell(graph: _Graph, layer: Any, old: str, drive: str) -> str:
    units = len(layer["recurrent"])
    (gates, new), (fed_gates, fed) = (
        graph.Split(each, [2 * units, units], axis=1, gives=2)
        for each in (drive, graph.dense(old, layer["recurrent"]))
    )
    reset, update = graph.Split(graph.Sigmoid(graph.Add(gates, fed_gates)), axis=1, gives=2)
    candidate = graph.Tanh(graph.Add(new, graph.Mul(reset, fed)))
    return graph.Add(candidate, graph.Mul(update, graph.Sub(old, candidate)))


class _Graph:
    """`graph.Add(a, b)` adds that operator, and gives its output's name. Arrays become constants."""

    _names = map("v{}".format, itertools.count())

    def __init__(self, int8: bool) -> None:
        self.int8, self._nodes, self._constants = int8, [], []

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        def add(*inputs: Any, gives: int = 1, **attributes: Any) -> Any:
            outputs = list(itertools.islice(self._names, gives))
            self._nodes.append(helper.make_node(operator, map(self._named, inputs), outputs, **attributes))
            return outputs if gives > 1 else outputs[0]

        return add

    def _named(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self._constants.append(numpy_helper.from_array(array, name := next(self._names)))
        return name

    def dense(self, rows: str, weights: np.ndarray, *bias: np.ndarray) -> str:
        if not self.int8:
            return self.Gemm(rows, weights, *bias)
        scales = np.abs(weights).max(axis=0) / 63  # without VNNI, products of 8 bits saturate
        levels = np.round(weights / scales).astype(np.int8)
        zeros = np.zeros(len(scales), np.int8)
        return self.DynamicQuantizeMatMul(rows, levels, scales, zeros, *bias, domain="com.microsoft")

    def closed(self, inputs: dict[str, list[int]], outputs: dict[str, list[int]]) -> Any:
        ports = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in each.items()]
            for each in (inputs, outputs)
        )
        return helper.make_graph(self._nodes, "gru", *ports, self._constants)
