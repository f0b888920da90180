"""Generated miniatures of each source's real layout."""

import gzip
import io
import json
import tarfile
import zipfile

import numpy as np
from PIL import Image

from sfp.data.builders.coco import CLASSES
from sfp.data.sources.catalog import SCENES

PACS_CLASSES = "dog elephant giraffe guitar horse house person".split()


def picture(seed, size=(24, 20), kind="JPEG"):
    pixels = np.random.RandomState(seed).randint(256, size=(4, 4, 3)).astype(np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(pixels).resize(size).save(buffer, kind)
    return buffer.getvalue()


def save(files, target):
    """As a zip, a tar or a folder, by the target's name."""
    files = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.suffix == ".zip":
        with zipfile.ZipFile(target, "w") as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    elif ".tar" in target.suffixes:
        with tarfile.open(target, "w:gz" if target.suffix == ".gz" else "w") as archive:
            for name, data in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    else:
        for name, data in files.items():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes(data)
    return target


def mnist():
    files, rng = {}, np.random.RandomState(0)
    for part, count in (("train", 120), ("t10k", 60)):
        labels = (np.arange(count) % 10).astype(np.uint8)
        images = rng.randint(40, size=(count, 28, 28)).astype(np.uint8)
        for image, label in zip(images, labels, strict=True):
            image[4 + 2 * label : 6 + 2 * label, 4:24] = 255
        for kind, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            files[f"{part}-{kind}-ubyte.gz"] = gzip.compress(header + array.tobytes())
    return files


def domains(top, names, classes, each):
    paths = [f"{top}/{d}/{c}/pic_{n:03}.jpg" for d in names for c in classes for n in range(each)]
    strays = {
        f"{top}/.DS_Store": b"x",
        f"__MACOSX/{paths[0]}": b"x",
        f"{top}/{names[0]}/Thumbs.db": b"x",
    }
    return {path: picture(seed) for seed, path in enumerate(paths)} | strays


def pacs(top="kfold"):
    return domains(top, ["art_painting", "cartoon", "photo", "sketch"], PACS_CLASSES, 4)


def office_home(real="Real World"):
    names = ["Art", "Clipart", "Product", real]
    return domains("OfficeHomeDataset_10072016", names, ["Alarm_Clock", "Bed", "Fan"], 3)


def _groups():
    """Number, label, attribute and split of 24 images: two in every cell."""
    return [(n + 1, n % 2, n // 2 % 2, n // 8) for n in range(24)]


def waterbirds():
    top, files = "waterbird_complete95_forest2water2", {}
    lines = ["img_id,img_filename,y,split,place,place_filename"]
    for number, label, place, split in _groups():
        name = f"00{label + 1}.Some_Bird/Some_Bird_{number:04}.jpg"
        files[f"{top}/{name}"] = picture(number)
        lines.append(f"{number},{name},{label},{split},{place},/o/ocean/{number:08}.jpg")
    return files | {f"{top}/metadata.csv": "\n".join(lines)}


def celeba(layout="official"):
    rows = [
        (f"{n:06}.jpg", 2 * blond - 1, 2 * male - 1, split) for n, blond, male, split in _groups()
    ]
    top = "img_align_celeba/img_align_celeba" if layout == "kaggle" else "img_align_celeba"
    files = {f"{top}/{row[0]}": picture(n, (178, 218)) for n, row in enumerate(rows)}
    if layout == "official":
        attributes = [
            "24",
            "Bald Blond_Hair Male ",
            *(f"{n} -1 {b:2} {m:2}" for n, b, m, _ in rows),
        ]
        partition = [f"{name} {split}" for name, _, _, split in rows]
        lists = {"list_attr_celeba.txt": attributes, "list_eval_partition.txt": partition}
    else:
        attributes = ["image_id,Bald,Blond_Hair,Male", *(f"{n},-1,{b},{m}" for n, b, m, _ in rows)]
        partition = ["image_id,partition", *(f"{name},{split}" for name, _, _, split in rows[::-1])]
        lists = {"list_attr_celeba.csv": attributes, "list_eval_partition.csv": partition}
    return files | {name: "\r\n".join(lines) + "\r\n" for name, lines in lists.items()}


def coco():
    files, images, annotations = {}, [], []
    for number in range(40):
        name = f"{number:012}.jpg"
        files[f"train2017/{name}"] = picture(number, (160, 160))
        images.append({"id": number, "file_name": name, "width": 160, "height": 160})
        for side in (20, 120):
            outline = [20, 20, 20 + side, 20, 20 + side, 20 + side, 20, 20 + side]
            facts = {"image_id": number, "category_id": number % 10, "area": side**2, "iscrowd": 0}
            annotations.append(facts | {"id": len(annotations), "segmentation": [outline]})
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES)]
    whole = {"images": images, "annotations": annotations, "categories": categories}
    return files | {"annotations/instances_train2017.json": json.dumps(whole)}


def places():
    names = [f"Places365_val_{number:08}.jpg" for number in range(30)]
    return {f"val_256/{name}": picture(number) for number, name in enumerate(names)} | {
        "places365_val.txt": "\n".join(f"{name} {n % 10}" for n, name in enumerate(names)),
        "categories_places365.txt": "\n".join(f"/{s[0]}/{s} {n}" for n, s in enumerate(SCENES)),
    }


def bar():
    names = [f"{kind}_{n}.jpg" for kind in ("diving", "pole vaulting") for n in range(4)]
    paths = [f"BAR-master/{split}/{name}" for split in ("train", "test") for name in names]
    return {path: picture(seed) for seed, path in enumerate(paths)}


def data_dir(folder):
    save(mnist(), folder / "MNIST" / "raw")
    save(pacs(), folder / "PACS.zip")
    save(office_home(), folder / "office_home")
    save(waterbirds(), folder / "waterbird_complete95_forest2water2.tar.gz")
    save(celeba(), folder / "celeba")
    save(bar(), folder / "BAR.zip")
    save(coco(), folder / "coco")
    save(places(), folder / "places365")
    return folder
