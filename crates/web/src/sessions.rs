//! Browsers that have signed in. A session only remembers the credentials: they are checked again
//! for each request, so a changed secret or right counts at once.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use axum::http::{StatusCode, header};
use parking_lot::Mutex;

use crate::call::Call;
use crate::clients::Login;
use crate::failure::Failure;

/// Past this many, the oldest ends.
const SESSIONS_MAX: usize = 1000;
const LIFETIME: Duration = Duration::from_hours(12);

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<String, (Login, Instant)>>);

impl Sessions {
    /// Returns the cookie to set.
    pub fn open(&self, call: &Call, login: Login) -> Result<String, Failure> {
        let mut random = [0; 32];
        getrandom::fill(&mut random)
            .map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
        let (token, mut sessions) = (const_hex::encode(random), self.0.lock());
        sessions.retain(|_, (_, opened)| opened.elapsed() < LIFETIME);
        if sessions.len() >= SESSIONS_MAX {
            let oldest = sessions.values().map(|(_, opened)| *opened).min();
            sessions.retain(|_, (_, opened)| Some(*opened) != oldest);
        }
        sessions.insert(token.clone(), (login, Instant::now()));
        Ok(cookie(call, &token, LIFETIME))
    }

    pub fn find(&self, call: &Call) -> Option<Login> {
        let sessions = self.0.lock();
        let (login, opened) = sessions.get(token(call)?)?;
        (opened.elapsed() < LIFETIME).then(|| login.clone())
    }

    /// Returns the cookie to set.
    pub fn close(&self, call: &Call) -> String {
        self.0.lock().remove(token(call).unwrap_or_default());
        cookie(call, "", Duration::ZERO)
    }
}

/// Browsers do not keep ports apart, and one machine may run several nodes.
fn cookie_name(call: &Call) -> String {
    format!("apogee_{}", call.arrival.local.port())
}

fn token(call: &Call) -> Option<&str> {
    let name = cookie_name(call);
    let cookies = call.header(header::COOKIE)?.split(';');
    cookies.filter_map(|pair| pair.trim().split_once('=')).find(|it| it.0 == name).map(|it| it.1)
}

fn cookie(call: &Call, token: &str, lifetime: Duration) -> String {
    let secure = if call.arrival.is_encrypted { "; Secure" } else { "" };
    let (name, seconds) = (cookie_name(call), lifetime.as_secs());
    format!("{name}={token}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}")
}
