"""Every kernel and the IRSVM, beside the Gaussian at the same size."""

import functools

from streamrk.kernels import Arcsine, FadingGaussian, Gaussian, Linear, Polynomial, Rectifier
from tools.speed import models
from tools.timing import microseconds, print_table, step_and_push, use_one_core

_KERNELS = {
    "Gaussian": Gaussian(0.7, 0.9),
    "fading Gaussian": FadingGaussian(0.5, 0.9),
    "linear": Linear(0.5, 0.9),
    "polynomial, degree 3": Polynomial(0.3, 0.5, degree=3),
    "arcsine": Arcsine(0.7, 0.9, bias=0.3),
    "rectifier, order 1": Rectifier(0.5, 0.9, order=1),
    "rectifier, order 2": Rectifier(0.2, 0.4, order=2),
}
_BUILDERS = {name: functools.partial(models.tape, kernel=kernel) for name, kernel in _KERNELS.items()}
_BUILDERS["IRSVM"] = models.irsvm
_SHAPES = (2048, 1, "float32"), (2048, 1, "float64"), (700, 6, "float32"), (8192, 39, "float32")


def tables(toy: bool) -> None:
    use_one_core()
    shapes, columns = [(64, 1, "float64")] if toy else _SHAPES, []
    for shape in shapes:
        frames, jobs = models.signal(480, shape[1]), {}
        for name, build in _BUILDERS.items():
            jobs |= step_and_push(name, build(*shape).stream(), frames)
        times = microseconds(jobs, 1 if toy else 25)
        step, push = times["Gaussian step"], times["Gaussian push"]
        others = (
            f"{times[f'{name} step'] / step:.2f}, {times[f'{name} push'] / push:.2f}" for name in _BUILDERS
        )
        columns.append([f"{step:.2f} µs, {push:.2f} µs", *list(others)[1:]])
    print("`step`, `push`: the Gaussian's time per frame, and the others' over it\n")
    header = ["kernel", *(f"{cells:,} × {channels}, {precision}" for cells, channels, precision in shapes)]
    print_table(header, [list(row) for row in zip(_BUILDERS, *columns, strict=True)])
