"""Signing in and out."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from ackline.admin import service

from ..access import COOKIE, SESSION_S
from ..backend import BackendDep
from ..pages import own_page, redirect, render

router = APIRouter()


@router.get("/sign-in")
async def sign_in_page(request: Request, next: str = "/") -> Response:
    return render(request, "sign_in.html", next=next, wrong=False)


@router.post("/sign-in")
async def sign_in(
    backend: BackendDep,
    request: Request,
    token: Annotated[str, Form()] = "",
    next: Annotated[str, Form()] = "/",
) -> Response:
    """Sign in with the token, or with the ticket in the link that `ackline dev` prints."""
    if not (session := backend.access.sign_in(token.strip())):
        return render(request, "sign_in.html", 401, next=next, wrong=True)
    response = redirect(own_page(next))
    secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(COOKIE, session, SESSION_S, httponly=True, samesite="lax", secure=secure)
    return response


@router.post("/sign-out")
def sign_out(backend: BackendDep, request: Request) -> Response:
    """End the session on every server, so that a copy of its cookie is worthless."""
    if backend.access.is_session(session := request.cookies.get(COOKIE, "")):
        service.end_session(backend.db, session, SESSION_S)
    response = redirect("/sign-in")
    response.delete_cookie(COOKIE)
    return response
