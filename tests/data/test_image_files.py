import gc
import shutil

import numpy as np
import pytest
from PIL import Image

from jgraph import InputError
from jgraph.data.io.images.read import read_images
from jgraph.data.io.tabular.options import TableOptions

KINDS = "png", "JPG", "jpeg", "bmp", "webp"


def save(folder, *names):
    """Each image is one grey, ten times its place among the `names`."""
    for place, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (12, 9), (10 * place,) * 3).save(folder / name)
    return folder


def read(path, labelled=True, **options):
    return read_images(str(path), TableOptions(**options), labelled)


def contents(images):
    """By each image's id: its place in `save`, its class and its split."""
    greys = images.squares(np.arange(len(images.ids)), 4)[:, 0, 0, 0]
    splits = np.select(list(images.splits.values()), list(images.splits), "")
    rows = zip(images.ids, greys, images.labels, splits, strict=True)
    return {id: (round(grey / 10), images.class_names[c], split) for id, grey, c, split in rows}


def test_every_kind_of_image_is_decoded_as_a_viewer_shows_it(tmp_path):
    colours = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    grey, is_clear = colours[..., 0], np.eye(8, dtype=bool)
    as_grey, on_white = np.dstack([grey] * 3), np.where(is_clear[..., None], 255, colours)
    alpha = np.where(is_clear, 0, 255).astype(np.uint8)
    palette = Image.fromarray(np.where(is_clear, 64, np.arange(64).reshape(8, 8)).astype(np.uint8))
    palette.putpalette([*colours.ravel().tolist(), 0, 0, 0])
    turned = Image.Exif()
    turned[0x0112] = 6  # A viewer turns it clockwise.
    cases = {
        "grey.PNG": (Image.fromarray(grey), {}, as_grey),
        "bits.bmp": (Image.fromarray(is_clear), {}, 255 * np.dstack([is_clear] * 3)),
        "rgba.png": (Image.fromarray(np.dstack([colours, alpha])), {}, on_white),
        "palette.png": (palette, {"transparency": 64}, on_white),
        "cmyk.tif": (Image.fromarray(colours).convert("CMYK"), {}, colours),
        "deep.png": (Image.fromarray(grey.astype(np.uint16) * 257), {}, as_grey),
        "deep.pgm": (Image.fromarray(grey.astype(np.uint16) * 257), {}, as_grey),
        "real.tiff": (Image.fromarray(grey.astype(np.float32) / 255), {}, as_grey),
        "turned.png": (Image.fromarray(np.rot90(colours)), {"exif": turned}, colours),
        "wide.png": (Image.fromarray(np.pad(colours, [(0, 0), (3, 3), (0, 0)])), {}, colours),
    }
    for name, (image, how, expected) in cases.items():
        image.save(tmp_path / name, **how)
        found = read(tmp_path / name, labelled=False).squares(np.arange(1), 8)[0]
        assert np.array_equal(found, expected), name


def test_all_broken_images_are_named_whatever_their_split(tmp_path):
    save(tmp_path, "train/a/1.png", "train/b/2.png", "val/a/3.jpg", "test/b/4.png", "test/b/5.tif")
    whole = (tmp_path / "val/a/3.jpg").read_bytes()
    (tmp_path / "val/a/3.jpg").write_bytes(whole[:-4])
    (tmp_path / "test/b/4.png").write_text("<html>")
    Image.fromarray(np.full((4, 4), 300, np.float32)).save(tmp_path / "test/b/5.tif")
    with pytest.raises(InputError, match=r"4\.png cannot be read.*2 more.*5\.tif, val/a/3\.jpg"):
        read(tmp_path).moments()


def test_folders_name_classes_and_strays_are_left_out(tmp_path):
    names = [f"set/{name}/{i}.{kind}" for name in ("cat", "train") for i, kind in enumerate(KINDS)]
    save(tmp_path, *names, "cover.png", "set/cat/.thumbs/0.png", "set/run/metrics.png")
    for stray in "cat/Thumbs.db", "cat/._0.png", "run/settings.json", "run/.lock":
        (tmp_path / "set" / stray).write_text("x")
    (tmp_path / "set/cat/again").symlink_to("..")
    images = read(tmp_path)
    expected = {name: (place, name.split("/")[1]) for place, name in enumerate(names)}
    assert {id: own[:2] for id, own in contents(images).items()} == expected
    assert "2 classes, split 6/2/2" in repr(images)
    assert "cover.png" in images.describe() and "Thumbs.db" in images.describe()
    moved = shutil.copytree(tmp_path / "set", tmp_path / "moved", symlinks=True)
    assert read(moved).digest() == read(tmp_path / "set").digest()
    Image.new("RGB", (12, 9), "red").save(moved / "cat/0.png")
    assert read(moved).digest() != read(tmp_path / "set").digest()


@pytest.mark.parametrize("packed", [None, "zip", "gztar"])
def test_folders_above_the_classes_name_splits(tmp_path, packed):
    names = "Train/10/a.png", "Train/9/more/a.png", "seg_val/seg_val/9/a.png", "test/10/a.png"
    folder = save(tmp_path / "set", *names, "test/unknown.png")
    images = read(shutil.make_archive(tmp_path / "set", packed, folder) if packed else folder)
    gc.collect()
    expected = [(0, "10", "train"), (1, "9", "train"), (2, "9", "val"), (3, "10", "test")]
    assert contents(images) == dict(zip(names, expected, strict=True))
    assert images.class_names == ("9", "10") and "test/unknown.png" in images.describe()


def test_a_table_as_ham10000_has_is_found_beside_its_images(tmp_path):
    save(tmp_path, "part_1/ISIC_01.jpg", "part_2/ISIC_02.jpg", "part_2/ISIC_03.jpg", "part_2/x.jpg")
    shutil.copytree(tmp_path / "part_1", tmp_path / "copy_1")
    rows = "HAM_1,ISIC_03,nv,histo,80\nHAM_1,ISIC_01,mel,histo,\nHAM_2,ISIC_02,nv,follow_up,5\n"
    (table := tmp_path / "metadata.csv").write_text(f"lesion_id,image_id,dx,dx_type,age\n{rows}")
    (tmp_path / "hmnist_8_8_L.csv").write_text("pixel0000,pixel0001,label\n1,2,0\n3,4,1\n")
    expected = {"ISIC_01": (0, "mel"), "ISIC_02": (1, "nv"), "ISIC_03": (2, "nv")}
    for images in read(tmp_path), read(table), read(tmp_path, labels=str(table)):
        assert {id: own[:2] for id, own in contents(images).items()} == expected
    assert read(table, label_column="dx_type").class_names == ("follow_up", "histo")
    assert len(read(table, labelled=False).ids) == 3 < len(read(tmp_path, labelled=False).ids)


@pytest.mark.parametrize(
    "tables",
    [
        {"l.csv": "file,kind,split\nx/1.png,a,train\nx/2.png,b,train\ny/3.png,a,test\n4,,test"},
        {"l.csv": "My images\n\nSet;Class;Image\nTest;a;3\nTrain;b;2\n;;\nTrain;a;1\n"},
        {"l.tsv": "C:\\my\\x\\1.PNG\ta\ttrain\n./x/2.png\tb\ttrain\n/old/y/3.png\ta\ttest\n"},
        {"train.csv": ",id,label\n0,1,a\n1,2,b\n", "test.csv": "id,label\n3,a\n"},
    ],
)
def test_tables_as_users_save_them_give_one_result(tmp_path, tables):
    save(tmp_path, "x/1.png", "x/2.png", "y/3.png", "y/4.png")
    for name, text in tables.items():
        (tmp_path / name).write_text(text)
    found = list(contents(read(tmp_path)).values())
    assert found == [(0, "a", "train"), (1, "b", "train"), (2, "a", "test")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("file,label\nx/1.png,a\nz/2.png,b", r"line 3: there is no image 'z/2\.png'"),
        ("file,label\n1.png,a\n2.png,b", r"line 2: '1\.png' may be any of x/1\.png, y/1\.png"),
        ("file,label\nx/1.png,a\n2,b\n2.png,a", r"more than one row names x/2\.png"),
        ("file,age,sex\nx/1.png,3,f\n2.png,4,m", "age, sex. Pass --label-column"),
        ("file,label\nx/1.png,a\n2.png,a", "at least two classes"),
    ],
)
def test_a_wrong_table_is_refused_with_its_cause(tmp_path, rows, message):
    (save(tmp_path, "x/1.png", "x/2.png", "y/1.png") / "labels.csv").write_text(rows)
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def test_a_graph_with_pictures_beside_it_is_no_set_of_images(tmp_path):
    (save(tmp_path, "plots/degrees.png") / "friends.csv").write_text("a,b\n1,2\n2,3\n")
    assert read(tmp_path) is None and read(tmp_path / "friends.csv") is None
    (save(tmp_path, "photos/me.png") / "friends.csv").rename(tmp_path / "edges.csv")
    with pytest.warns(UserWarning, match="read as a graph and not as images, because of edges.csv"):
        assert read(tmp_path) is None


def test_a_side_file_does_not_silently_replace_the_folders_of_classes(tmp_path):
    names = "a/1.png", "a/2.png", "b/3.png", "b/4.png"
    table = save(tmp_path, *names) / "sizes.csv"
    table.write_text("file,width\n" + "".join(f"{n},{9 + i % 2}\n" for i, n in enumerate(names)))
    with pytest.raises(InputError, match="its column width, or the images' folders"):
        read(tmp_path)
    assert read(tmp_path, label_column="width").labels.tolist() == [0, 1, 0, 1]
    table.write_text("file,kind\n" + "".join(f"{name},{name[0] * 2}\n" for name in names))
    assert "classes: aa, bb" in read(tmp_path).notes
