"""The features of every session. At each seam they are called in this order."""

from kernel_agent.session.hooks import Hook
from kernel_agent.session.host_calls import CoreCalls
from kernel_agent.session.news import News
from kernel_agent.session.titles import Titles

FEATURES: tuple[type[Hook], ...] = (
    Titles,
    CoreCalls,
    News,
)
