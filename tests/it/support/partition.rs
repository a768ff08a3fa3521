//! A network path that a test can cut.

use std::{net::SocketAddr, sync::Arc};

use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

use super::{Loopback, listener::Gauge};

pub struct Path {
    pub address: SocketAddr,
    is_cut: watch::Sender<bool>,
    open: Arc<Gauge>,
    _task: JoinSet<()>,
}

impl Path {
    pub async fn to(loopback: &Loopback, end: SocketAddr) -> Self {
        let (address, is_cut, open) = (loopback.next_address(), watch::Sender::new(false), Arc::<Gauge>::default());
        let (listener, cuts, gauge) = (TcpListener::bind(address).await.unwrap(), is_cut.subscribe(), open.clone());
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut near, _)) = listener.accept().await {
                let (mut cuts, gauge) = (cuts.clone(), gauge.clone());
                connections.spawn(async move {
                    let carry = async {
                        let (mut far, _open) = (TcpStream::connect(end).await?, gauge.enter());
                        near.set_nodelay(true).and(far.set_nodelay(true))?;
                        tokio::io::copy_bidirectional(&mut near, &mut far).await
                    };
                    tokio::select! { biased; _ = cuts.wait_for(|is_cut| *is_cut) => {} _ = carry => {} }
                });
            }
        });
        Self { address, is_cut, open, _task: task }
    }

    /// While it is cut, every connection breaks.
    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.send_replace(is_cut);
    }

    pub fn connections(&self) -> usize {
        self.open.now()
    }
}
