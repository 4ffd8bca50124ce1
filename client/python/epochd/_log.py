"""Warnings, which go to the logger "epochd"."""

import logging

_logger = logging.getLogger("epochd")


def warn(text: str) -> None:
    _logger.warning("epochd: %s", text)
