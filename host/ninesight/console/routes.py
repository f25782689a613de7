"""The console's JSON API. A handler that may block is a plain function, which FastAPI runs in a thread pool."""

import asyncio
import threading
from http import HTTPStatus
from typing import Annotated, Literal

from fastapi import APIRouter, Body, Depends, Path, Query, Request, Response
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse

from ninesight.common.child_processes import ChildProcess
from ninesight.console.auth import AccessPolicy, make_error_response
from ninesight.console.calibration_records import CalibrationSettings
from ninesight.console.calibration_resume import load_settings, read_saved_poses
from ninesight.console.calibration_worker import render_board_pdf
from ninesight.console.clip_player import RefocusedClip, refocus_clip
from ninesight.console.history import HistoryQuery, HistoryResult
from ninesight.console.preview import FocusSettings, Preview, encode_data_url, render_camera_image
from ninesight.console.replies import (
    CalibrationOptions,
    CameraImage,
    ModelEntry,
    ModelList,
    StateSnapshot,
    TakeEntry,
    TakeList,
)
from ninesight.console.state import ConsoleState
from ninesight.console.zone_editor import ZoneEntry
from ninesight.workflows.recording_plan import Name, RecordingPlan, RecordingStatus
from ninesight_calibration.errors import InputError
from ninesight_calibration.optics import SENSORS

_COOKIE_LIFETIME_S = 30 * 86_400
_PREVIEW_POLL_COUNT, _PREVIEW_POLL_INTERVAL_S = 40, 0.025
_REPORT_POLICY = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'"

_clip_lock = threading.Lock()  # one child process at a time, to bound the memory

api = APIRouter(prefix="/api")


async def _get_console(request: Request) -> ConsoleState:
    return request.app.state.console


Console = Annotated[ConsoleState, Depends(_get_console)]


@api.post("/login")
async def create_login(token: Annotated[str, Body(embed=True)], request: Request) -> Response:
    policy: AccessPolicy = request.app.state.policy
    if not policy.is_valid_token(token.strip()):
        return make_error_response(HTTPStatus.UNAUTHORIZED, "That is not this site's token.")
    response, is_https = JSONResponse(None), request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        policy.cookie_name, policy.token, _COOKIE_LIFETIME_S, secure=is_https, httponly=True, samesite="strict"
    )
    return response


@api.delete("/login")
async def delete_login(request: Request, response: Response) -> None:
    response.delete_cookie(request.app.state.policy.cookie_name, httponly=True, samesite="strict")


@api.get("/state")
def get_state(console: Console) -> StateSnapshot:
    return console.build_snapshot()


@api.get("/preview", response_model=Preview)
async def get_preview(console: Console, after: int = 0) -> Response | Preview:
    """Long-poll for a preview whose sequence number is not `after`. After a second, return one without images."""
    for _ in range(_PREVIEW_POLL_COUNT):
        if (latest := console.preview.request_preview()) and latest.sequence != after:
            return Response(latest.json, media_type="application/json")
        await asyncio.sleep(_PREVIEW_POLL_INTERVAL_S)
    return Preview(sequence=after)


@api.get("/image")
def get_camera_image(console: Console, camera: str) -> CameraImage:
    """One camera's latest image, at the size in which it arrives."""
    if not (latest := console.preview.request_preview()) or camera not in latest.shot.pictures:
        raise InputError(f"No image is arriving from {camera}.")
    return CameraImage(sequence=latest.sequence, url=encode_data_url(render_camera_image(latest.shot, camera), 92))


@api.put("/focus")
async def set_focus(console: Console, focus: FocusSettings) -> None:
    console.preview.focus = focus


@api.get("/calibration")
def get_calibration_options(console: Console) -> CalibrationOptions:
    return CalibrationOptions(
        sensors=[*SENSORS],
        settings=load_settings(console.site),
        saved_poses=read_saved_poses(console.site),
        has_report=console.sessions.report_path.exists(),
    )


@api.post("/calibration")
def start_calibration(console: Console, settings: CalibrationSettings) -> None:
    console.sessions.start_calibration(settings)


@api.post("/calibration/advance")
async def advance_calibration(console: Console, step: Annotated[str, Body(embed=True)]) -> None:
    if console.sessions.calibration:
        console.sessions.calibration.confirm_step(step)


@api.delete("/calibration")
def stop_calibration(console: Console) -> None:
    if console.sessions.calibration:
        console.sessions.calibration.stop_wizard()


@api.get("/calibration/report")
def get_calibration_report(console: Console) -> Response:
    headers = {"content-security-policy": _REPORT_POLICY}
    return Response(console.sessions.report_path.read_bytes(), headers=headers, media_type="text/html")


@api.get("/board.pdf")
def get_board_pdf(paper: Literal["a4", "letter", "a3"] = "a4") -> Response:
    with ChildProcess() as child:  # importing Matplotlib in the daemon would delay recognition
        return Response(child.submit(render_board_pdf, paper).result(), media_type="application/pdf")


@api.post("/recording")
def start_recording(console: Console, plan: RecordingPlan) -> RecordingStatus | None:
    console.sessions.start_recording(plan, console.training.store)
    return console.sessions.get_recording_status()


@api.get("/recording")
def get_recording_status(console: Console) -> RecordingStatus | None:
    return console.sessions.get_recording_status()


@api.delete("/recording")
def stop_recording(console: Console) -> RecordingStatus | None:
    if console.sessions.recording:
        console.sessions.recording.stop_recording()
    return console.sessions.get_recording_status()


@api.get("/takes")
def list_takes(console: Console) -> TakeList:
    from ninesight.training.dataset_store import compute_annotation_key

    store = console.training.store
    takes = [
        TakeEntry(
            key=compute_annotation_key(annotation),
            label=annotation.label,
            subject=annotation.subject,
            file_name=annotation.path.name,
            event_id=annotation.path.stem if annotation.path.suffix == ".npy" else None,
            warning=store.read_warning(annotation),
        )
        for annotation in store.list_annotations()
    ]
    return TakeList(takes=takes, csv_path=store.csv_path)


@api.get("/takes/{key}/preview")
def get_take_preview(console: Console, key: str) -> Response:
    return FileResponse(console.training.load_preview(key), media_type="image/jpeg")


@api.delete("/takes/{key}")
def delete_take(console: Console, key: str) -> None:
    console.training.delete_take(key)


@api.put("/events/{event_id}/label")
def relabel_event(console: Console, event_id: str, label: Annotated[Name, Body(embed=True)]) -> None:
    console.training.relabel_event(event_id, label)


@api.get("/events/{event_id}/clip")
def get_event_clip(
    console: Console,
    event_id: Annotated[str, Path(pattern="^[0-9a-f]{32}$")],
    depth_mm: Annotated[float | None, Query(ge=1, le=1e6)] = None,
) -> RefocusedClip:
    path, rig = console.site.data_dir / "clips" / f"{event_id}.mcap", console.get_rig()
    with _clip_lock, ChildProcess(niceness=10) as child:
        return child.submit(refocus_clip, path, rig, depth_mm).result()


@api.put("/zones")
def save_zone(console: Console, zone: ZoneEntry) -> None:
    console.zone_editor.save_zone(zone)


@api.delete("/zones")
def delete_zone(console: Console, name: Annotated[str, Body(embed=True)]) -> None:
    console.zone_editor.delete_zone(name)


@api.post("/training")
def start_training(console: Console) -> None:
    console.training.start_training()


@api.delete("/training")
def stop_training(console: Console) -> None:
    console.training.stop_training()


@api.get("/models")
def list_models(console: Console) -> ModelList:
    models = [ModelEntry(key=key, **dict(metadata)) for key, metadata in console.models.list_models().items()]
    return ModelList(
        models=models, active_key=console.models.get_active_key(), rollback_key=console.models.get_rollback_key()
    )


@api.post("/models/{key}/deploy")
def deploy_model(console: Console, key: str) -> None:
    console.models.deploy_model(key)


@api.post("/models/roll-back")
def roll_back_model(console: Console) -> None:
    console.models.roll_back_model()


@api.get("/history")
def search_history(console: Console, query: Annotated[HistoryQuery, Query()]) -> HistoryResult:
    result = console.history.search_records(query)
    stored_ids = {path.stem for path in (console.site.data_dir / "clips").glob("*.mcap")}
    result.clip_ids = [event.id for event in result.events if event.id in stored_ids]
    return result


@api.get("/history.csv")
def export_history(console: Console, query: Annotated[HistoryQuery, Query()]) -> Response:
    headers = {"content-disposition": f'attachment; filename="ninesight-{query.event}.csv"'}
    return StreamingResponse(console.history.export_csv(query), 200, headers, "text/csv")
