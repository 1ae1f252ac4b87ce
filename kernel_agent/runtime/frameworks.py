"""For the notebooks of the service's runs, which import `load` from here."""

from .service.frameworks import load

__all__ = ["load"]
