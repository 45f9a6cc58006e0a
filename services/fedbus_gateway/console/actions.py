"""What the operator can do from the console. Each is the same signed command as at the terminal."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from pydantic import Base64Bytes, BaseModel, Field

from fedbus.completing import submission
from fedbus.data.files import read_table
from fedbus.data.table import Table
from fedbus.errors import InputError
from fedbus.planning import make_plan
from fedbus_gateway.console import sessions
from fedbus_gateway.web.description import own_body
from fedbus_gateway.web.limits import StrictRoute
from fedbus_gateway.web.site import Here

router = APIRouter(
    prefix="/console/actions",
    route_class=StrictRoute,
    dependencies=[Depends(sessions.from_our_page)],
)
acting = [Depends(sessions.as_operator)]
_BY = "the console"


class Named(BaseModel):
    name: str


class Admission(Named):
    max_n_samples: int


class Upload(BaseModel):
    name: str = Field(max_length=200)
    content: Base64Bytes


class Start(Named):
    plan: str = ""
    public: Upload | None = None
    reference: Upload | None = None


async def _large(request: Request) -> Start:
    """Read only after the checks, as a plain body would not be."""
    return Start.model_validate_json(await request.body())


@router.post("/admit", dependencies=acting)
def admit(body: Admission, site: Here) -> dict[str, str]:
    name = body.name.strip()
    return {
        "said": f"Send this invitation to {name} as you would a password.",
        "secret": site.invite(name, body.max_n_samples, _BY),
    }


@router.post("/revoke", dependencies=acting)
def revoke(body: Named, site: Here) -> dict[str, str]:
    site.operator(_BY).revoke(body.name)
    return {"said": f"{body.name} is revoked."}


@router.post("/start", dependencies=acting, openapi_extra=own_body(Start))
def start(body: Annotated[Start, Depends(_large)], site: Here) -> dict[str, str]:
    """Files that the plan names are never opened: they would be the gateway's own."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "plan.toml")).write_text(body.plan, encoding="utf-8")
        try:
            plan = make_plan(file, {}, site.settings.min_participants)
            public, reference = (_table(Path(folder), u) for u in (body.public, body.reference))
        except InputError as error:
            raise InputError(str(error).replace(f"{folder}/", "")) from None
        plan, given, rows = submission(plan, public, reference)
    job = site.operator(_BY).start_job(plan, given, body.name or None, rows)
    return {"said": f"{job} has started."}


@router.post("/stop", dependencies=acting)
def stop(body: Named, site: Here) -> dict[str, str]:
    site.operator(_BY).stop_job(body.name)
    return {"said": f"{body.name} opens no more rounds."}


@router.post("/resume", dependencies=acting)
def resume(body: Named, site: Here) -> dict[str, str]:
    site.operator(_BY).resume_job(body.name)
    return {"said": f"{body.name} goes on."}


@router.post("/sign-out")
def sign_out(response: Response, site: Here) -> dict[str, str]:
    response.delete_cookie(sessions.cookie_name(site), "/console")
    return {"said": "You are signed out.", "over": "yes"}


def _table(folder: Path, upload: Upload | None) -> Table | None:
    if upload is None:
        return None
    (path := folder / f"upload-{re.sub(r'[^A-Za-z0-9._-]', '_', upload.name)}").write_bytes(
        upload.content
    )
    return replace(read_table(path), name=upload.name)
