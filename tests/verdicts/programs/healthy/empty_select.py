"""Sleeps as Python did before 3.11."""

import select

from ready import ready

ready()
select.select([], [], [], 3600)
