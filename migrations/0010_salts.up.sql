-- The salt of a retained prompt or tool result. It is stored nowhere else, so
-- erasing the content erases the salt. It is null if the receipt is not salted.
ALTER TABLE contents ADD salt bytea CHECK (octet_length(salt) = 32);
