"""Telling this machine from others."""

from ipaddress import ip_address


def is_loopback(host: str) -> bool:
    """Whether a host is this machine, which the environment's proxy cannot reach."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
