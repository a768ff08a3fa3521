//! The installation's secret, and what is derived under it. A plain hash of a personal code could be guessed.

use ring::{
    hmac,
    rand::{SecureRandom, SystemRandom},
};

use super::{Db, Error, Result, Tx};

pub type Hmac = [u8; 16];

impl Db<'_> {
    /// `purpose` keeps the results of one use apart from those of another.
    pub(super) fn hmac(&mut self, purpose: &str, parts: &[&[u8]]) -> Result<Hmac> {
        let mut context = hmac::Context::with_key(self.secret()?);
        for part in std::iter::once(&purpose.as_bytes()).chain(parts) {
            context.update(&(part.len() as u64).to_be_bytes());
            context.update(part);
        }
        let mut truncated = Hmac::default();
        truncated.copy_from_slice(&context.sign().as_ref()[..size_of::<Hmac>()]);
        Ok(truncated)
    }

    fn secret(&mut self) -> Result<&hmac::Key> {
        let key = match self.secret.take() {
            Some(key) => key,
            None => {
                let bytes = self.value::<Vec<u8>>("SELECT bytes FROM secrets WHERE name = 'hmac'", &[])?;
                let bytes = bytes.ok_or_else(|| Error::Failed("its secret is missing; restart the server".into()))?;
                hmac::Key::new(hmac::HMAC_SHA256, &bytes)
            }
        };
        Ok(self.secret.insert(key))
    }
}

impl Tx<'_> {
    /// At every start, so that even the first backup has it. One that exists is kept.
    pub(super) fn make_secret(&mut self) -> Result<()> {
        let mut bytes = [0; 32];
        SystemRandom::new().fill(&mut bytes).map_err(|_| Error::Failed("the system gave no random bytes".into()))?;
        let sql = "INSERT INTO secrets (name, bytes) VALUES ('hmac', $1) ON CONFLICT DO NOTHING";
        self.execute(sql, &[&bytes.as_slice()]).map(drop)
    }
}
