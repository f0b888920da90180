"""Where raw data come from. Checksums are torchvision's, and sizes are approximate."""

from dataclasses import dataclass

# Patterns for how the paths of each source's files end.
IMAGE = r"[^/]+\.(?:jpe?g|png)"
PACS_IMAGES = rf"(?:art_painting|cartoon|photo|sketch)/[^/]+/{IMAGE}"
OFFICE_HOME_IMAGES = rf"(?:Art|Clipart|Product|Real[ _]?World)/[^/]+/{IMAGE}"
WATERBIRDS_IMAGES = rf"\d{{3}}\.[^/]+/{IMAGE}"
WATERBIRDS_METADATA = r"metadata\.csv"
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
    """Return the pattern for a scene's pictures. Some copies write desert/sand as desert-sand."""
    return rf"{scene.replace('/', '[/-]')}/{IMAGE}"


def mnist_file(name: str) -> str:
    """Return the pattern for one of MNIST's files, gzipped or not. Some copies have dots."""
    return name.replace("-", "[-.]") + r"(?:\.gz)?"


@dataclass(frozen=True)
class Download:
    """One file that can be fetched."""

    filename: str
    provides: tuple[str, ...]  # patterns. It is fetched only if one of them matches no file
    urls: tuple[str, ...]
    megabytes: int
    md5: str | None = None


@dataclass(frozen=True)
class Source:
    """All that one set of raw data consists of."""

    aliases: tuple[str, ...]  # how its folders and archives begin, in lower-case letters and digits
    downloads: tuple[Download, ...]
    enough: tuple[str, ...] = ()  # the patterns of another layout, which needs no download

    @property
    def patterns(self) -> list[str]:
        """The patterns of all that its downloads provide."""
        return [pattern for download in self.downloads for pattern in download.provides]


def _on_drive(file_id: str) -> str:
    return f"https://drive.usercontent.google.com/download?id={file_id}&export=download&confirm=t"


def _mnist(name: str, md5: str) -> Download:
    mirrors = ("https://ossci-datasets.s3.amazonaws.com/mnist", "http://yann.lecun.com/exdb/mnist")
    return Download(
        filename=f"{name}.gz",
        provides=(mnist_file(name),),
        urls=tuple(f"{mirror}/{name}.gz" for mirror in mirrors),
        megabytes=3,
        md5=md5,
    )


MNIST = (
    _mnist("train-images-idx3-ubyte", md5="f68b3c2dcbeaaa9fbdd348bbdeb94873"),
    _mnist("train-labels-idx1-ubyte", md5="d53e105ee54ea40749a09fcbcd1e9432"),
    _mnist("t10k-images-idx3-ubyte", md5="9fb629c4189551a2d022fa330f9573f3"),
    _mnist("t10k-labels-idx1-ubyte", md5="ec29112dd5afa0611ce80d1b7f02629c"),
)
PACS = Download(
    filename="PACS.zip",
    provides=(PACS_IMAGES,),
    urls=(_on_drive("1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd"),),
    megabytes=200,
)
OFFICE_HOME = Download(
    filename="OfficeHome.zip",
    provides=(OFFICE_HOME_IMAGES,),
    urls=(_on_drive("1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC"),),
    megabytes=1200,
)
WATERBIRDS = Download(
    filename="waterbird_complete95_forest2water2.tar.gz",
    provides=(WATERBIRDS_METADATA, WATERBIRDS_IMAGES),
    urls=("https://nlp.stanford.edu/data/dro/waterbird_complete95_forest2water2.tar.gz",),
    megabytes=500,
)
CELEBA = (
    Download(
        filename="list_attr_celeba.txt",
        provides=(CELEBA_ATTRIBUTES,),
        urls=(_on_drive("0B7EVK8r0v71pblRyaVFSWGxPY0U"),),
        megabytes=27,
        md5="75e246fa4810816ffd6ee81facbd244c",
    ),
    Download(
        filename="list_eval_partition.txt",
        provides=(CELEBA_PARTITION,),
        urls=(_on_drive("0B7EVK8r0v71pY0NSMzRuSXJEVkk"),),
        megabytes=3,
        md5="d32c9cbf5e040fd4025c592c306e6668",
    ),
    Download(
        filename="img_align_celeba.zip",
        provides=(CELEBA_IMAGES,),
        urls=(_on_drive("0B7EVK8r0v71pZjFTYXZWM3FlRnM"),),
        megabytes=1400,
        md5="00d2c5bc6d35e252742224ab0c1e8fcb",
    ),
)
BAR = Download(
    filename="BAR.zip",
    provides=(BAR_IMAGES,),
    urls=("https://github.com/alinlab/BAR/archive/refs/heads/master.zip",),
    megabytes=70,
)
COCO = (
    Download(
        filename="annotations_trainval2017.zip",
        provides=(COCO_ANNOTATIONS,),
        urls=("http://images.cocodataset.org/annotations/annotations_trainval2017.zip",),
        megabytes=250,
    ),
    Download(
        filename="train2017.zip",
        provides=(COCO_IMAGES,),
        urls=("http://images.cocodataset.org/zips/train2017.zip",),
        megabytes=19_000,
    ),
)
PLACES = Download(
    filename="train_256_places365standard.tar",
    provides=tuple(scene_images(scene) for scene in SCENES),
    urls=("http://data.csail.mit.edu/places/places365/train_256_places365standard.tar",),
    megabytes=26_000,
    md5="53ca1c756c3d1e7809517cc47c5561c5",
)

SOURCES = {
    "mnist": Source(aliases=("mnist",), downloads=MNIST),
    "pacs": Source(aliases=("pacs", "kfold"), downloads=(PACS,)),
    "office_home": Source(aliases=("officehome",), downloads=(OFFICE_HOME,)),
    "waterbirds": Source(aliases=("waterbird",), downloads=(WATERBIRDS,)),
    "celeba": Source(aliases=("celeba", "imgalignceleba"), downloads=CELEBA),
    "bar": Source(aliases=("bar",), downloads=(BAR,)),
    "coco": Source(
        aliases=("coco", "mscoco", "train2017", "annotationstrainval2017"), downloads=COCO
    ),
    "places365": Source(
        aliases=("places", "val256", "train256", "data256", "filelistplaces"),
        downloads=(PLACES,),
        enough=(PLACES_VAL_IMAGES, PLACES_VAL_LIST, PLACES_CATEGORIES),  # 100 pictures a scene
    ),
}
