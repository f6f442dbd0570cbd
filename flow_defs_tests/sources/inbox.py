"""What the tests of file sources share."""

ID = {"id": "int"}


class Inbox:
    """The source system, as a folder or as a bucket."""

    def __init__(self, box, bucket=None):
        self.box, self.bucket = box, bucket
        self.archive = f"{bucket.url}/archive" if bucket else "archive"
        if bucket:
            box.system("inbox", type="files", url=f"{bucket.url}/inbox", endpoint_url=bucket.endpoint)

    def put(self, name, *ids):
        content = "id\n" + "".join(f"{number}\n" for number in ids)
        self.bucket.put(f"inbox/p/{name}", content) if self.bucket else self.box.put(f"p/{name}", content)

    def names(self, folder="inbox"):
        found = (
            [key.removeprefix(f"{folder}/") for key in self.bucket.keys(folder)]
            if self.bucket
            else self.box.listing(folder)
        )
        return [name.removeprefix("p/") for name in found]


def archiving(inbox):
    return "after.action=archive", f"after.archive_url={inbox.archive}"


def ids(box):
    return box.column("t", "id")
