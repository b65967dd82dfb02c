"""SMILES as graphs with the atom and bond features of OGB (Hu et al., 2020), through RDKit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jgraph.data.dataset import SPLITS
from jgraph.errors import InputError

try:
    from rdkit import Chem, rdBase
    from rdkit.Chem.Scaffolds import MurckoScaffold
except ImportError as error:
    raise InputError("reading SMILES needs RDKit: pip install rdkit") from error

_CHIRALITIES = "CHI_UNSPECIFIED", "CHI_TETRAHEDRAL_CW", "CHI_TETRAHEDRAL_CCW", "CHI_OTHER"
_HYBRIDISATIONS = "SP", "SP2", "SP3", "SP3D", "SP3D2"
_BOND_TYPES = "SINGLE", "DOUBLE", "TRIPLE", "AROMATIC"
_STEREOS = "STEREONONE", "STEREOZ", "STEREOE", "STEREOCIS", "STEREOTRANS"


class Molecule(NamedTuple):
    atoms: np.ndarray
    """[atoms, 9]"""
    ends: np.ndarray
    """[bonds, 2]"""
    bonds: np.ndarray
    """[bonds, 3]"""
    scaffold: str


def parse(text: str) -> Any:
    """An RDKit molecule, or None if the text is no valid SMILES."""
    settings: Any = Chem.SmilesParserParams()
    settings.parseName = False  # Or any sentence that starts with an atom's symbol would pass.
    with rdBase.BlockLogs():
        return Chem.MolFromSmiles(text, settings) if text and text.isascii() else None


def molecule(text: str, with_scaffold: bool) -> Molecule:
    """It has no atoms if the text is no valid SMILES."""
    found = parse(text) or Chem.Mol()
    atoms = [_of_atom(atom) for atom in found.GetAtoms()]
    ends = [(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in found.GetBonds()]
    bonds = [_of_bond(bond) for bond in found.GetBonds()]
    scaffold = ""
    if with_scaffold and atoms:
        scaffold = MurckoScaffold.MurckoScaffoldSmiles(mol=found, includeChirality=True)
    tables = zip((atoms, ends, bonds), (9, 2, 3), strict=True)
    arrays = [np.array(rows, np.int32).reshape(-1, width) for rows, width in tables]
    return Molecule(arrays[0], arrays[1], arrays[2], scaffold)


def scaffold_split(
    scaffolds: Sequence[str], is_dealt: np.ndarray, shares: Sequence[float]
) -> dict[str, np.ndarray]:
    """That of MoleculeNet: the commonest scaffolds train, and each goes whole to one part."""
    groups: dict[str, list[int]] = {}
    for row in np.flatnonzero(is_dealt).tolist():
        groups.setdefault(scaffolds[row], []).append(row)
    parts, train, val = np.full(len(scaffolds), -1), 0, 0
    train_limit, val_limit = np.cumsum(shares)[:2] * is_dealt.sum()
    for rows in sorted(groups.values(), key=lambda rows: (len(rows), rows[0]), reverse=True):
        if train + len(rows) <= train_limit:
            parts[rows], train = 0, train + len(rows)
        elif train + val + len(rows) <= val_limit:
            parts[rows], val = 1, val + len(rows)
        else:
            parts[rows] = 2
    return {name: parts == number for number, name in enumerate(SPLITS)}


def _place(value: Any, known: Sequence[Any]) -> int:
    """All other values share the place after the last."""
    return known.index(value) if value in known else len(known)


def _of_atom(atom: Any) -> list[int]:
    return [
        _place(atom.GetAtomicNum(), range(1, 119)),
        _place(atom.GetChiralTag().name, _CHIRALITIES),
        _place(atom.GetTotalDegree(), range(11)),
        _place(atom.GetFormalCharge(), range(-5, 6)),
        _place(atom.GetTotalNumHs(), range(9)),
        _place(atom.GetNumRadicalElectrons(), range(5)),
        _place(atom.GetHybridization().name, _HYBRIDISATIONS),
        atom.GetIsAromatic(),
        atom.IsInRing(),
    ]


def _of_bond(bond: Any) -> list[int]:
    return [
        _place(bond.GetBondType().name, _BOND_TYPES),
        _place(bond.GetStereo().name, _STEREOS),
        bond.GetIsConjugated(),
    ]
