"""Formats that hermfast does not read: what each is, and how to convert it."""

import re

BY_FIRST_BYTES = {
    rb"\x80[\x02-\x05]": "a Python pickle, which hermfast never loads",
    rb"\x89PNG|\xff\xd8\xff": "a picture",
    rb"MATLAB 7\.3 MAT-file": "a MATLAB 7.3 file, which is HDF5; save it again with '-v7'",
    rb"\x89HDF": "an HDF5 file; read its array with h5py, and write that with numpy.save",
    rb"CDF[\x01\x02\x05]": "a NetCDF file; read its array with xarray, and use numpy.save",
    rb"(?s)ARROW1\0|FEA1.{0,64}\0": "a Feather (Arrow) file; use pandas.read_feather, then to_csv",
    rb"%PDF": "a PDF document",
    rb"\xd0\xcf\x11\xe0": "an old (.xls) or encrypted Excel workbook; save it as .xlsx or CSV",
    rb"(?s)PK.{28}mimetypeapplication/vnd\.oasis": "an OpenDocument file; save it as .xlsx or CSV",
    rb"[XB]\n\0\0\0|RD[XAB][23]\n": "an R data file (RDS or RData); use write.csv in R",
    rb"<stata_dta>": "a Stata file; use pandas.read_stata, then to_csv",
    rb"\$FL[23]@": "an SPSS file; use pandas.read_spss, then to_csv",
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}": "a SAS file; use pandas.read_sas, then to_csv",
    rb"SQLite format 3\0": "an SQLite database; export a table with sqlite3 -csv -header",
    rb"BZh\d|\xfd7zXZ": "a bzip2 or xz archive; unpack it first",
    rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": "a zstd, 7z or RAR archive; unpack it first",
    rb"(?s).{257}ustar": "a tar archive; unpack it first",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml)": "an HTML or XML page",
}
# A table can start like these, so they only explain a failure.
BY_FIRST_LINES = {
    rb"(#.*\n)*[-+\d.,e]+( +(qid|\d+):[-+\d.eE]+)+ *(#.*)?(\r?\n|$| )": (
        "in LIBSVM's sparse format; read it with sklearn.datasets.load_svmlight_file, and write "
        "x.toarray() with numpy.save"
    ),
    rb"%%MatrixMarket": "a Matrix Market file; read it with scipy.io.mmread, and use numpy.save",
    rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*[\[{])': "JSON; use pandas.read_json, then to_csv",
}


def refuse_known(head: bytes, signatures: dict[bytes, str]) -> None:
    for pattern, what in signatures.items():
        if re.match(pattern, head):
            raise ValueError(f"it is {what}")
