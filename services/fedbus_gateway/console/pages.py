"""The console's pages. Templates escape all that they are given, but for charts."""

import time
from importlib.resources import files
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path, Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from sqlalchemy import Connection

from fedbus import pages
from fedbus.leakage import report as leakage
from fedbus.models.metrics import MEASURES
from fedbus.plots import drill_plot, job_plots
from fedbus_gateway import proving, queries, tables
from fedbus_gateway.console import glance, sessions, timeline
from fedbus_gateway.console.sessions import Viewer
from fedbus_gateway.web.callers import Caller, only
from fedbus_gateway.web.site import Here, Site
from fedbus_schemas import events
from fedbus_schemas.types import JobId
from fedbus_schemas.views import JobView, MemberView

router = APIRouter(prefix="/console")

PAGE = 20
_REDRAW_SECONDS = 4
_ASSETS = {"console.css": "text/css", "console.js": "text/javascript"}
_HEADERS = {
    # Charts are styled inline. Nothing else is inline, and nothing comes from elsewhere.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'self' 'unsafe-inline'; img-src data:; form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_templates = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_templates.globals.update(left=queries.budget_left, leakage=leakage)
_drawn: dict[str, tuple[float, object, Markup]] = {}
Before = Annotated[int | None, Query(ge=0, lt=2**31)]


@router.post("/tickets")
async def ticket(
    request: Request, caller: Annotated[Caller, only("operator", "member", "auditor")]
) -> str:
    return f"/console/enter?ticket={request.app.state.tickets.issue(caller.key)}"


@router.get("/enter")
async def enter(ticket: str, request: Request, site: Here) -> Response:
    cookie = sessions.session(site, request.app.state.tickets.redeem(ticket))
    response = RedirectResponse("/console", 303, _HEADERS)
    response.set_cookie(
        sessions.cookie_name(site),
        cookie,
        sessions.SESSION_SECONDS,
        path="/console",
        secure=site.settings.serves_tls,
        httponly=True,
    )
    return response


@router.get("/assets/{name}")
async def asset(name: str, viewer: Viewer) -> Response:
    if name not in _ASSETS:
        raise HTTPException(404, "there is no such asset")
    content = (files(__package__) / "assets" / name).read_bytes()
    return Response(
        pages.STYLE.encode() * name.endswith("css") + content, 200, _HEADERS, _ASSETS[name]
    )


@router.get("")
def overview(request: Request, site: Here, viewer: Viewer) -> Response:
    with site.database.read() as sql:
        common = _common(sql, request, site, viewer)
        drills = queries.drills(sql)[-3:]
        latest = next((job for job in reversed(common["jobs"]) if job.steps), None)
        answers = _answers(sql, site, common, common["jobs"], latest)
    contributions = latest.contributions if latest else {}
    return _page(
        "overview",
        common,
        answers=answers,
        drills=drills,
        latest=latest,
        contributions=contributions,
    )


@router.get("/jobs/{name}")
def job(
    name: JobId, request: Request, site: Here, viewer: Viewer, before: Before = None
) -> Response:
    with site.database.read() as sql:
        view = _job(common := _common(sql, request, site, viewer), name)
        end = min(view.rounds, view.rounds if before is None else before)
        kinds = [events.RoundClosed.type_name]
        rounds = [event for event, _ in timeline.decisions(sql, name, end - PAGE, end - 1, kinds)]
        answers, plots = _answers(sql, site, common, [view], view), _plots(sql, view)
    own = {
        "job": view,
        "latest": view,
        "rounds": rounds[::-1],
        "earlier": end - PAGE,
        "contributions": view.contributions,
    }
    return _page("job", common, answers=answers, plots=plots, **own)


@router.get("/jobs/{name}/rounds/{number}")
def round(
    name: JobId,
    number: Annotated[int, Path(ge=0, lt=2**31)],
    request: Request,
    site: Here,
    viewer: Viewer,
) -> Response:
    with site.database.read() as sql:
        view = _job(common := _common(sql, request, site, viewer), name)
        if (line := timeline.timeline(sql, name, number)) is None:
            raise HTTPException(404, "that round has not opened")
    return _page("round", common, job=view, line=line)


@router.get("/log")
def log(request: Request, site: Here, viewer: Viewer, before: Before = None) -> Response:
    with site.database.read() as sql:
        common = _common(sql, request, site, viewer)
        end = common["head"].size if before is None else before
        entries = queries.entries(sql, tables.entries.c.offset < end, last=2 * PAGE)
        cosigners = len(tables.cosigned.under(sql))
    return _page("log", common, entries=entries[::-1], cosigners=cosigners)


def _common(sql: Connection, request: Request, site: Site, viewer: Caller) -> dict[str, Any]:
    jobs, operator, watch = queries.jobs(sql), viewer.kind == "operator", request.app.state.watch
    # Names are taken out here, so that no template can show one to anyone else.
    members = [
        v if operator else v.model_copy(update={"name": None}) for v in queries.members(sql, jobs)
    ]
    names = {v.member.pseudonym: v.name or v.member.pseudonym[:12] for v in members}
    head = proving.head(sql) or tables.Head()
    return {
        "jobs": jobs,
        "members": members,
        "names": names | ({viewer.pseudonym: "you"} if viewer.view else {}),
        "operator": operator,
        "head": head,
        "checked": watch.checked(),
        "log_failure": watch.failure,
    }


def _job(common: dict[str, Any], name: str) -> JobView:
    views: dict[str, JobView] = {view.admitted.job: view for view in common["jobs"]}
    if name not in views:
        raise HTTPException(404, "there is no such job")
    return views[name]


def _answers(
    sql: Connection, site: Site, common: dict[str, Any], jobs: list[JobView], latest: JobView | None
) -> list[glance.Answer]:
    members: list[MemberView] = common["members"]
    return [
        glance.health(site.host.ready(), jobs, common["log_failure"]),
        glance.learning(latest, queries.points(sql, latest.admitted.job) if latest else []),
        glance.cheating(jobs, members, common["names"]),
        glance.budget(members, common["names"]),
    ]


def _plots(sql: Connection, job: JobView) -> Markup:
    """Drawing takes longer than all the rest, and shares its process with the gateway's work."""
    name, drills = job.admitted.job, [d.report for d in queries.drills(sql) if d.report]
    when, figures, drawn = _drawn.get(name, (0.0, None, Markup()))
    if time.monotonic() - when < _REDRAW_SECONDS or figures == (
        new := (queries.points(sql, name), len(drills))
    ):
        return drawn
    plots = [*job_plots(new[0], MEASURES[job.admitted.plan.task])]
    plots += [drill_plot(d.drill.name, d.findings) for d in drills[-1:] if d.findings]
    if len(_drawn) > PAGE:
        _drawn.clear()
    _drawn[name] = time.monotonic(), new, (drawn := Markup("".join(plots)))
    return drawn


def _page(name: str, common: dict[str, Any], **own: object) -> Response:
    return HTMLResponse(_templates.get_template(f"{name}.html").render(common | own), 200, _HEADERS)
