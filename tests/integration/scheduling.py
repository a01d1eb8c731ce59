from datetime import timedelta

from tests.conftest import MONDAY

HOURLY = "0 0 * * * ?"


def at(**offset):
    return MONDAY + timedelta(**offset)
