"""The part of a help desk that the gate reads: its prompt."""

PROMPT = """Sort each support ticket into one queue. Reply with the queue's name only.
billing: payments, charges, invoices, refunds
shipping: parcels, delivery, tracking
account: login, password, profile, users
bug: crashes, errors, broken features"""
