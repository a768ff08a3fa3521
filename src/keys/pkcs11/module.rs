//! A vendor's library. Its state belongs to the process, so it outlives every reload.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use cryptoki::{
    context::{CInitializeArgs, CInitializeFlags, Pkcs11},
    error::{Error, RvError},
};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::TokenFault;

const RESTART_GAP: Duration = Duration::from_secs(1);
/// A restart makes the module's other tokens log in again, so it is rarer while one is at work.
const RESTART_GAP_AT_WORK: Duration = Duration::from_secs(30);
const AT_WORK: Duration = Duration::from_secs(3);
/// New calls queue behind a restart, so it must not wait long for one that hangs.
const RESTART_WAIT: Duration = Duration::from_millis(250);

static MODULES: Mutex<BTreeMap<PathBuf, Arc<Module>>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
pub struct Module {
    path: PathBuf,
    library: RwLock<Library>,
    restarted: Mutex<Option<Instant>>,
    signed: Mutex<Option<Instant>>,
}

#[derive(Default)]
pub struct Library {
    loaded: Option<Pkcs11>,
    is_initialised: bool,
    /// Counts restarts. A handle from an earlier life may now be someone else's.
    pub life: u64,
}

impl Library {
    pub fn api(&self) -> Result<&Pkcs11, TokenFault> {
        self.loaded.as_ref().filter(|_| self.is_initialised).ok_or(TokenFault::Absent)
    }

    fn initialise(&mut self, path: &Path) -> Result<(), TokenFault> {
        let api = match &self.loaded {
            Some(api) => api,
            None => self.loaded.insert(Pkcs11::new(path).map_err(|error| TokenFault::Module(error.to_string()))?),
        };
        match api.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)) {
            Ok(()) | Err(Error::Pkcs11(RvError::CryptokiAlreadyInitialized, _)) => self.is_initialised = true,
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

impl Module {
    pub fn at(path: &Path) -> Arc<Self> {
        let new = || Arc::new(Self { path: path.to_owned(), ..Self::default() });
        MODULES.lock().entry(path.to_owned()).or_insert_with(new).clone()
    }

    /// The library, which is not restarted while the guard is held.
    pub fn enter(&self) -> Result<RwLockReadGuard<'_, Library>, TokenFault> {
        if !self.library.read().is_initialised {
            // If this fails, another token is initialising it, and the read below waits for that.
            if let Some(mut library) = self.library.try_write_for(RESTART_WAIT).filter(|it| !it.is_initialised) {
                *self.restarted.lock() = Some(Instant::now());
                library.initialise(&self.path)?;
            }
        }
        Ok(self.library.read())
    }

    pub fn note_signature(&self) {
        *self.signed.lock() = Some(Instant::now());
    }

    /// Many modules look for tokens only when they are initialised. The next [`Module::enter`] does that.
    pub fn restart_if_due(&self) {
        let is_at_work = self.signed.lock().is_some_and(|at| at.elapsed() < AT_WORK);
        let gap = if is_at_work { RESTART_GAP_AT_WORK } else { RESTART_GAP };
        {
            let mut restarted = self.restarted.lock();
            if restarted.is_some_and(|at| at.elapsed() < gap) {
                return;
            }
            *restarted = Some(Instant::now());
        }
        let Some(mut library) = self.library.try_write_for(RESTART_WAIT) else { return };
        if library.api().is_ok_and(|api| api.clone().finalize().is_ok()) {
            library.is_initialised = false;
            library.life += 1;
        }
    }
}
