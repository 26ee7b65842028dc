"""What one client may ask of the server."""

from dataclasses import dataclass

from streamrk.engine.checks import require


@dataclass(frozen=True)
class Limits:
    streams: int = 256
    idle_seconds: float = 60.0  # to send a message, or to read a reply
    message_bytes: int = 1 << 20
    message_frames: int = 3_000
    messages_per_second: int = 2_000
    frames_per_second: int = 100_000  # above a vibration sensor's 51.2 kHz
    table_bytes: int = 16 << 20
    table_rows: int = 200_000
    table_seconds: float = 60.0

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            require(0 < limit < 1e9, f"the limit on {name.replace('_', ' ')} must be above 0 and below 10⁹")
