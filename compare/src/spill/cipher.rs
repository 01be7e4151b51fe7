//! Keeps values out of the temporary file. A target may still hold what a newer rule hides, and a source what no rule
//! covers yet. So rows are encrypted and keys are hashed, with secrets that exist only in this process's memory.

use std::cell::{Cell, RefCell};

use freshet_schemas::{Error, Result, Value, pack};
use openssl::cipher_ctx::CipherCtx;
use openssl::error::ErrorStack;
use siphasher::sip128::SipHasher13;

use super::errors::damaged;

/// Each text begins with its number, which is the upper half of the cipher's counter.
const NUMBER_BYTES: usize = 8;

pub(crate) type Digest = [u8; 16];

pub(crate) struct Cipher {
    context: RefCell<CipherCtx>,
    hasher: SipHasher13,
    next_number: Cell<u64>,
}

fn encryption_error(error: ErrorStack) -> Error {
    Error::fatal(format!("the temporary file could not be encrypted: {error}"))
}

fn random_key() -> Result<[u8; 16]> {
    let mut key = [0; 16];
    openssl::rand::rand_bytes(&mut key).map_err(encryption_error)?;
    Ok(key)
}

impl Cipher {
    pub fn new() -> Result<Self> {
        let mut context = CipherCtx::new().map_err(encryption_error)?;
        let algorithm = openssl::cipher::Cipher::aes_128_ctr();
        context
            .encrypt_init(Some(algorithm), Some(&random_key()?), None)
            .map_err(encryption_error)?;
        let hasher = SipHasher13::new_with_key(&random_key()?);
        Ok(Self {
            context: RefCell::new(context),
            hasher,
            next_number: Cell::new(0),
        })
    }

    pub fn digest(&self, bytes: &[u8]) -> Digest {
        self.hasher.hash(bytes).as_bytes()
    }

    /// This does not copy a long value.
    pub fn digest_value(&self, value: &Value) -> Digest {
        match value.as_bytes() {
            Some(bytes) => self.digest(bytes),
            None => self.digest(&pack([value])),
        }
    }

    pub fn encrypt(&self, plain: &[u8]) -> Result<Vec<u8>> {
        let number = self.next_number.get();
        self.next_number.set(number + 1);
        let number = number.to_be_bytes();
        let mut encrypted = number.to_vec();
        self.transform(&number, plain, &mut encrypted)?;
        Ok(encrypted)
    }

    pub fn decrypt(&self, encrypted: &[u8]) -> Result<Vec<u8>> {
        let (number, rest) = encrypted.split_first_chunk().ok_or_else(damaged)?;
        let mut plain = Vec::new();
        self.transform(number, rest, &mut plain)?;
        Ok(plain)
    }

    /// In counter mode, encrypting and decrypting are the same.
    fn transform(&self, number: &[u8; NUMBER_BYTES], input: &[u8], output: &mut Vec<u8>) -> Result<()> {
        let mut counter = [0; 16];
        counter[..NUMBER_BYTES].copy_from_slice(number);
        let mut context = self.context.borrow_mut();
        context
            .encrypt_init(None, None, Some(&counter))
            .map_err(encryption_error)?;
        context.cipher_update_vec(input, output).map_err(encryption_error)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Cipher;

    #[test]
    fn equal_texts_are_encrypted_differently_and_read_back_in_any_order() {
        let cipher = Cipher::new().unwrap();
        let first = cipher.encrypt(b"4111 1111").unwrap();
        let second = cipher.encrypt(b"4111 1111").unwrap();
        assert!(!first.ends_with(b"4111 1111"));
        assert_ne!(first[8..], second[8..]);
        assert_eq!(cipher.decrypt(&second).unwrap(), b"4111 1111");
        assert_eq!(cipher.decrypt(&first).unwrap(), b"4111 1111");
        assert_ne!(cipher.digest(b"1"), Cipher::new().unwrap().digest(b"1"));
    }
}
