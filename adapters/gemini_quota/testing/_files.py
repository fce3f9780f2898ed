"""The Files API: resumable uploads, and the files that they leave."""

import secrets
from dataclasses import dataclass, field

from gemini_quota._values.diagnosis import Kind
from gemini_quota.testing._errors import api_error, bad_request
from gemini_quota.testing._request import Json, Request, member
from gemini_quota.testing._response import Response, encode

_LONGEST_ID = 40


@dataclass(slots=True)
class File:
    name: str
    project: str
    mime_type: str
    content: bytearray = field(default_factory=bytearray, repr=False)

    def resource(self) -> Json:
        size = str(len(self.content))
        return {"name": self.name, "mimeType": self.mime_type, "sizeBytes": size, "state": "ACTIVE"}


class Files:
    def __init__(self) -> None:
        self.uploaded: dict[str, File] = {}
        self._uploading: dict[str, File] = {}

    def begin_upload(self, request: Request) -> Response:
        described = member(request.body, "file", {})
        name = described.get("name") or f"files/{secrets.token_hex(6)}"
        if name in self.uploaded:
            raise bad_request(request, f"{name} already exists.")
        session = secrets.token_hex(8)
        self._uploading[session] = File(name, request.project, member(described, "mime_type", ""))
        url = f"http://{request.headers['host']}/upload/v1beta/files?upload_id={session}"
        return Response(200, headers={"x-goog-upload-url": url, "x-goog-upload-status": "active"})

    def continue_upload(self, request: Request, session: str, content: bytes) -> Response:
        """Accept a chunk. It needs only the session's id, and no key."""
        file = self._uploading[session]
        file.content[int(request.headers["x-goog-upload-offset"]) :] = content
        if "finalize" not in request.headers["x-goog-upload-command"]:
            return Response(200, headers={"x-goog-upload-status": "active"})
        self.uploaded[file.name] = self._uploading.pop(session)
        return Response(200, [encode({"file": file.resource()})], {"x-goog-upload-status": "final"})

    def listing(self, request: Request) -> Json:
        files = (file for file in self.uploaded.values() if file.project == request.project)
        return {"files": [file.resource() for file in files]}

    def get(self, request: Request, name: str) -> File:
        """Gemini rejects the id of a result file here, since it is too long."""
        if len(name.removeprefix("files/")) > _LONGEST_ID:
            raise bad_request(request, f"File ID cannot be more than {_LONGEST_ID} characters.")
        if (file := self.uploaded.get(name)) and file.project == request.project:
            return file
        message = f"You do not have permission to access the File {name} or it may not exist."
        raise api_error(request, Kind.BAD_REQUEST, 403, message)

    def delete(self, request: Request, name: str) -> Json:
        del self.uploaded[self.get(request, name).name]
        return {}
