"""Tokens, of which only hashes are kept. A revoked one keeps its name, since searches are owned by name."""

import hashlib
import hmac
import secrets
import time

from sqlalchemy import Connection, delete, func, insert, select, update

from archive.database import Database, take_turns
from archive.errors import Conflict, Unknown
from archive.tables import tokens
from kernelgrove.service import NewToken, Role, Token


def new_secret() -> str:
    return f"kg_{secrets.token_urlsafe(32)}"


def fingerprint(secret: str) -> str:
    """Enough for a secret of 256 random bits. One that a person chose is stored under `_stretched`."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def create(database: Database, name: str, role: Role) -> NewToken:
    token = NewToken(name=name, role=role, created=time.time(), token=new_secret())

    def work(db: Connection) -> None:
        take_turns(db)
        if (stored := db.scalar(select(tokens.c.hash).filter_by(name=name))) is None:
            db.execute(
                insert(tokens).values(name=name, role=role, hash=fingerprint(token.token), created=token.created)
            )
        elif stored != fingerprint(token.token):
            raise Conflict(f"there is a token named {name}, or there was; choose another name")

    database.write(work)
    return token


def preset(database: Database, name: str, role: Role, secret: str) -> None:
    """Store a token that the operator chose. Once revoked, it stays so until the secret is changed."""

    def work(db: Connection) -> None:
        take_turns(db)
        stored = db.scalar(select(tokens.c.hash).filter_by(name=name)) or ""
        if not hmac.compare_digest(stored, _stretched(secret, stored.partition(":")[0])):
            db.execute(delete(tokens).filter_by(name=name))
            hashed = _stretched(secret, secrets.token_hex(16))
            db.execute(insert(tokens).values(name=name, role=role, hash=hashed, created=time.time()))

    database.write(work)


def revoke(database: Database, name: str) -> Token:
    revoked = update(tokens).filter_by(name=name).values(revoked=func.coalesce(tokens.c.revoked, time.time()))
    if (row := database.write(lambda db: db.execute(revoked.returning(tokens)).first())) is None:
        raise Unknown(f"there is no token named {name}")
    return Token.model_validate(row._mapping)


def by_hash(database: Database) -> dict[str, Token]:
    rows = database.rows(select(tokens).order_by(tokens.c.created))
    return {row.hash: Token.model_validate(row._mapping) for row in rows}


def _stretched(secret: str, salt: str) -> str:
    return f"{salt}:{hashlib.scrypt(secret.encode(errors='replace'), salt=salt.encode(), n=1 << 14, r=8, p=1).hex()}"
