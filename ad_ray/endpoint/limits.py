"""What a replica or a proxy accepts, holds and waits for."""

from dataclasses import dataclass

from ad_ray.data.limits import MAX_SLICES_A_REQUEST


@dataclass(frozen=True)
class Limits:
    """The defaults are one replica's."""

    body_bytes: int = 2**31
    unpacked_bytes: int = 2**32  # Of all a request's files, once its zips are unpacked.
    files: int = 20_000  # Those inside zips included.
    slices: int = MAX_SLICES_A_REQUEST  # A volume counts as the slices that are cut from it.
    pixels: int = 2**28  # Of all the scans that a request is answered from.
    unknown_voxels: int = 2**30  # Of the volumes that must be decoded to find the T1 scans.
    requests: int = 64  # Those whose bodies have arrived, so that slow senders block nobody.
    volume_requests: int = 8  # Those of them with volumes, so that there is room for slices.
    held_bytes: int = 2**27  # Bodies in memory.
    spooled_bytes: int = 2**32  # Bodies on disk.
    decoded_bytes: int = 2**29  # Slices have this much, and volumes as much again.
    upload_seconds: float = 60
    upload_bytes_a_second: float = 2**19  # An upload gains a second for each so many bytes.
    queue_seconds: float = 20
    answer_seconds: float = 60  # The wait included.
    volume_seconds: float = 100  # What a request with volumes gets beyond each of those two.

    @property
    def longest_upload_seconds(self) -> float:
        """How long the largest body may take to arrive."""
        return self.upload_seconds + self.body_bytes / self.upload_bytes_a_second


# Serve's proxy stands before every replica, and holds each body that waits for one.
PROXY_LIMITS = Limits(requests=512, held_bytes=2**29, spooled_bytes=2**33)
