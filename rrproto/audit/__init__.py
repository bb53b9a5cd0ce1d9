"""Measuring a randomizer's local epsilon from the bytes that it really sends."""

from rrproto.audit.auditor import Finding, audit

__all__ = ["Finding", "audit"]
