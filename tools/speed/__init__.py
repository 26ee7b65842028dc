"""The speed benchmark. Each part is a module with a function `tables(toy)`."""

PARTS = {
    "tapes": "tools.speed.tapes",
    "kernels": "tools.speed.kernels",
    "interfaces": "tools.speed.interfaces",
    "streams": "tools.speed.streams",
    "cores": "tools.speed.cores",
    "latency": "tools.speed.latency",
    "endurance": "tools.speed.endurance",
    "processors": "tools.speed.processors",
    "precision": "tools.speed.precision",
}
