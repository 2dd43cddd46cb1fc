"""Builds the FastAPI application from its routes, its middleware and its OpenAPI document."""

from importlib.metadata import version

from fastapi import Depends, FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Counter, Gauge, generate_latest
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles

from ackline_core.errors import AcklineError, Unavailable
from ackline_core.gauges import Gauges

from . import api, console, problems
from .backend import Backend
from .middleware import AccessMiddleware
from .outages import HealthCheck
from .unknown_fields import refuse_unread


def create_app(backend: Backend) -> FastAPI:
    schema = problems.Problem.model_json_schema()
    problem = {"description": "An error", "content": {problems.MEDIA_TYPE: {"schema": schema}}}
    app = FastAPI(
        title="Ackline",
        version=version("ackline"),
        # FastAPI's own route for the document would skip `refuse_unread`, and its two pages that show the
        # document would load scripts from another site. This turns off all three.
        openapi_url=None,
        dependencies=[Depends(refuse_unread)],
        redirect_slashes=False,
        responses={"4XX": problem, 503: problem | {"description": "MySQL or S3 is unavailable"}},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.backend = backend
    registry = CollectorRegistry()
    registry.register(Gauges(backend.db))
    waiting = Gauge("ackline_http_waiting", "Requests that wait for a job", registry=registry)
    waiting.set_function(lambda: backend.waiting.count)
    responses = Counter("ackline_http_responses", "HTTP responses", ["status"], registry=registry)
    health_check = HealthCheck(backend.db)

    @app.head("/healthz", include_in_schema=False)  # Some monitors use HEAD.
    @app.get("/healthz", openapi_extra={"security": []})
    async def health() -> dict[str, str]:
        """Check that jobs can be accepted, which needs only a MySQL server that can be written."""
        if problem := await health_check.problem():
            raise Unavailable(problem)
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    def metrics() -> Response:
        """Get the metrics in Prometheus's text format."""
        return Response(generate_latest(registry), media_type="text/plain; version=0.0.4")

    @app.api_route("/openapi.json", methods=["GET", "HEAD"], include_in_schema=False)
    async def openapi() -> Response:
        return JSONResponse(app.openapi())

    app.include_router(api.router)
    app.include_router(console.router, include_in_schema=False)
    app.mount("/assets", StaticFiles(packages=[("ackline.web", "assets")]))
    for kind in (AcklineError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, problems.handle_error)
    # Use keyword arguments: older Starlette passes `app` as a keyword, after any positional arguments.
    app.add_middleware(AccessMiddleware, backend=backend, responses=responses)

    # FastAPI cannot see that the middleware requires a token, so add that to its cached document.
    document = app.openapi()
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}]
    return app
