"""Files, and archives of them."""

import io
import tarfile
import zipfile

CLUTTER = dict.fromkeys(["__MACOSX/set/x", "set/.DS_Store", "set/._1.jpg", "set/Thumbs.db"], b"x")


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, compression=""):
    """A member's content is its bytes, or a header's attributes."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
            else:
                info.type, info.linkname = content
                archive.addfile(info)
    return buffer.getvalue()


def packed(files, suffix):
    return zipped(files) if suffix == "zip" else tarred(files, suffix.replace("tgz", "tar.gz")[4:])


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder
