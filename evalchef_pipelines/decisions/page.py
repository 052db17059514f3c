"""`compare` as one HTML file, for people who will install nothing."""

import base64
import hashlib

from markupsafe import Markup

from evalchef_pipelines.memo.page import html_environment
from evalchef_pipelines.rules.missing_evidence import LEAST_REQUESTS
from evalchef_pipelines.sources.files.values import FAILS, NO_VALUE, PASSES

_SCRIPTS = ("statistics", "table", "comparison", "page")


def standalone_page() -> str:
    """Its security policy allows this one script, by its hash, and no request."""
    template = html_environment().get_template
    shared = {"words": {"empty": NO_VALUE, "passes": PASSES, "fails": FAILS}, "least_requests": LEAST_REQUESTS}
    script = "\n".join(template(f"standalone/{name}.js").render(shared) for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return template("standalone/page.html").render(script=Markup(script), digest=digest)
