//! A TCP proxy that can stop forwarding, and then tells neither side anything, not even that the other has hung up.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

pub struct Proxy {
    port: u16,
    target: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    connections: AtomicUsize,
    /// The connections whose number is below this have stalled for good.
    stalled: AtomicUsize,
    is_dropped: AtomicBool,
    round_trips: AtomicUsize,
}

impl Proxy {
    /// To a port of this machine.
    pub fn to(target: u16) -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<State>::default());
        let proxy = Self { port: listener.local_addr().unwrap().port(), target, state: Arc::clone(&state) };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !state.is_dropped.load(SeqCst)) {
                let server = TcpStream::connect(("127.0.0.1", target)).unwrap();
                let number = state.connections.fetch_add(1, SeqCst);
                let is_asking = Arc::<AtomicBool>::default();
                let ways = [(client.try_clone().unwrap(), server.try_clone().unwrap(), true), (server, client, false)];
                for (from, to, is_client) in ways {
                    let (state, is_asking) = (Arc::clone(&state), Arc::clone(&is_asking));
                    std::thread::spawn(move || {
                        state.forward(number, from, to, || {
                            let is_answer = is_asking.swap(is_client, SeqCst) && !is_client;
                            state.round_trips.fetch_add(usize::from(is_answer), SeqCst);
                        });
                    });
                }
            }
        });
        proxy
    }

    /// The same URL, through the proxy.
    pub fn url(&self, url: &str) -> String {
        url.replace(&format!(":{}/", self.target), &format!(":{}/", self.port))
    }

    /// How often a server has begun to answer, on all connections so far.
    pub fn round_trips(&self) -> usize {
        self.state.round_trips.load(SeqCst)
    }

    /// Stalls the connections that there are now. Later ones work, also after [`Self::freeze`].
    pub fn stall(&self) {
        self.state.stalled.store(self.state.connections.load(SeqCst), SeqCst);
    }

    /// Stalls later connections too.
    pub fn freeze(&self) {
        self.state.stalled.store(usize::MAX, SeqCst);
    }
}

impl State {
    fn forward(&self, number: usize, mut from: TcpStream, mut to: TcpStream, on_data: impl Fn()) {
        let mut buffer = vec![0; 64 << 10];
        to.set_nodelay(true).unwrap();
        loop {
            let count = from.read(&mut buffer).unwrap_or(0);
            if count > 0 {
                on_data();
            }
            while number < self.stalled.load(SeqCst) && !self.is_dropped.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(100));
            }
            if count == 0 || self.is_dropped.load(SeqCst) || to.write_all(&buffer[..count]).is_err() {
                return drop(to.shutdown(Shutdown::Both));
            }
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.is_dropped.store(true, SeqCst);
        drop(TcpStream::connect(("127.0.0.1", self.port)));
    }
}
