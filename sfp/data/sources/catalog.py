"""Where raw data come from. Checksums are torchvision's; sizes are approximate."""

from typing import NamedTuple

IMAGE = r"[^/]+\.(?:jpe?g|png)"
PACS_IMAGES = rf"(?:art_painting|cartoon|photo|sketch)/[^/]+/{IMAGE}"
OFFICE_HOME_IMAGES = rf"(?:Art|Clipart|Product|Real[ _]?World)/[^/]+/{IMAGE}"
WATERBIRDS_IMAGES = rf"\d{{3}}\.[^/]+/{IMAGE}"
BAR_IMAGES = r"(?:train|test)/[a-z _]+_\d+\.(?:jpe?g|png)"
# img_celeba/ holds the unaligned originals, under the same names.
CELEBA_IMAGES = r"(?<!img_celeba/)\d{6}\.(?:jpg|png)"
CELEBA_ATTRIBUTES = r"list_attr_celeba\.(?:txt|csv)"
CELEBA_PARTITION = r"list_eval_partition\.(?:txt|csv)"
COCO_ANNOTATIONS = r"instances_train2017\.json"
COCO_IMAGES = r"train2017/\d{12}\.jpg"
PLACES_VAL_IMAGES = r"Places365_val_\d+\.jpg"
PLACES_VAL_LIST = r"places365_val\.txt"
PLACES_CATEGORIES = r"categories_places365\.txt"
SCENES = (
    "beach canyon building_facade staircase desert/sand crevasse bamboo_forest forest/broadleaf "
    "ball_pit kasbah"
).split()


def scene_images(scene: str) -> str:
    return rf"{scene.replace('/', '[/-]')}/{IMAGE}"


def mnist_file(name: str) -> str:
    return name.replace("-", "[-.]") + r"(?:\.gz)?"


class Download(NamedTuple):
    filename: str
    provides: tuple[str, ...]  # path patterns; it is fetched only if one matches nothing
    urls: tuple[str, ...]
    megabytes: int
    md5: str | None = None


class Source(NamedTuple):
    aliases: tuple[str, ...]  # how its folders and archives begin, in lower-case letters and digits
    downloads: tuple[Download, ...]
    enough: tuple[str, ...] = ()  # another layout, which needs none of the downloads


def _at(url: str, megabytes: int, *provides: str) -> Download:
    filename = url.rpartition("/")[2]
    return Download(filename, provides, (url,), megabytes, MD5.get(filename))


def _on_drive(filename: str, file_id: str, megabytes: int, provides: str) -> Download:
    url = f"https://drive.usercontent.google.com/download?id={file_id}&export=download&confirm=t"
    return Download(filename, (provides,), (url,), megabytes, MD5.get(filename))


def _mnist(name: str) -> Download:
    mirrors = ("https://ossci-datasets.s3.amazonaws.com/mnist", "http://yann.lecun.com/exdb/mnist")
    urls = tuple(f"{mirror}/{name}.gz" for mirror in mirrors)
    return Download(f"{name}.gz", (mnist_file(name),), urls, 3, MD5[name])


MD5 = {
    "train-images-idx3-ubyte": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte": "ec29112dd5afa0611ce80d1b7f02629c",
    "list_attr_celeba.txt": "75e246fa4810816ffd6ee81facbd244c",
    "list_eval_partition.txt": "d32c9cbf5e040fd4025c592c306e6668",
    "img_align_celeba.zip": "00d2c5bc6d35e252742224ab0c1e8fcb",
    "train_256_places365standard.tar": "53ca1c756c3d1e7809517cc47c5561c5",
}
MNIST = tuple(_mnist(name) for name in MD5 if name.endswith("ubyte"))
PACS = _on_drive("PACS.zip", "1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd", 200, PACS_IMAGES)
OFFICE = _on_drive("OfficeHome.zip", "1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC", 1200, OFFICE_HOME_IMAGES)
BIRDS = "https://nlp.stanford.edu/data/dro/waterbird_complete95_forest2water2.tar.gz"
CELEBA = (
    _on_drive("list_attr_celeba.txt", "0B7EVK8r0v71pblRyaVFSWGxPY0U", 27, CELEBA_ATTRIBUTES),
    _on_drive("list_eval_partition.txt", "0B7EVK8r0v71pY0NSMzRuSXJEVkk", 3, CELEBA_PARTITION),
    _on_drive("img_align_celeba.zip", "0B7EVK8r0v71pZjFTYXZWM3FlRnM", 1400, CELEBA_IMAGES),
)
BAR = "https://github.com/alinlab/BAR/archive/refs/heads/master.zip"
COCO_HOST = "http://images.cocodataset.org"
COCO = (
    _at(f"{COCO_HOST}/annotations/annotations_trainval2017.zip", 250, COCO_ANNOTATIONS),
    _at(f"{COCO_HOST}/zips/train2017.zip", 19000, COCO_IMAGES),
)
PLACES = "http://data.csail.mit.edu/places/places365/train_256_places365standard.tar"

SOURCES = {
    "mnist": Source(("mnist",), MNIST),
    "pacs": Source(("pacs", "kfold"), (PACS,)),
    "office_home": Source(("officehome",), (OFFICE,)),
    "waterbirds": Source(("waterbird",), (_at(BIRDS, 500, r"metadata\.csv", WATERBIRDS_IMAGES),)),
    "celeba": Source(("celeba", "imgalignceleba"), CELEBA),
    "bar": Source(("bar",), (Download("BAR.zip", (BAR_IMAGES,), (BAR,), 70),)),
    "coco": Source(("coco", "mscoco", "train2017", "annotationstrainval2017"), COCO),
    "places365": Source(
        ("places", "val256", "train256", "data256", "filelistplaces"),
        (_at(PLACES, 26_000, *map(scene_images, SCENES)),),
        enough=(PLACES_VAL_IMAGES, PLACES_VAL_LIST, PLACES_CATEGORIES),  # 100 pictures a scene
    ),
}
