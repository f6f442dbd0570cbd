import pandas as pd


def tidy_phones(patients: pd.DataFrame) -> pd.DataFrame:
    """Keeps a phone number's digits."""
    return patients.assign(PHONE=patients["PHONE"].str.replace(r"\D", "", regex=True))
