"""trafilatura, which is slow to import: import this module only where it is needed."""

import warnings

# It imports urllib3's SOCKS support for a downloader that we do not use.
warnings.filterwarnings("ignore", message="SOCKS support in urllib3")

from trafilatura import extract  # noqa: E402

__all__ = ["extract"]
