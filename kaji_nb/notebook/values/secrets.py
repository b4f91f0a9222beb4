"""For `context/brief.py`, until it imports these from `core/`."""

from kaji_nb.core.secret_patterns import secret_name as secret_name
from kaji_nb.core.secrets import Secrets as Secrets
