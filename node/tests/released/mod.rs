//! A program against every item that the first release's rustdoc shows. It must keep compiling as it is: a change
//! that breaks it breaks users. Only ever add to it.
//!
//! The macros expand to closures that are type-checked and never called. Fields of tuples are written by number.
#![allow(deprecated, clippy::type_complexity, clippy::init_numbered_fields)]

use std::collections::{BTreeMap, BTreeSet};
use std::convert::identity;
use std::error::Error;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Stands for an argument of the given type.
fn any<T>() -> T {
    unreachable!("these closures are never called")
}

/// Structs that can be built from exactly these fields.
macro_rules! structs {
    ($($name:ident { $($field:tt: $ty:ty),* };)*) => {$(
        const _: fn() -> $name = || $name { $($field: any::<$ty>()),* };
    )*};
}

/// Structs that have these fields, and perhaps others.
macro_rules! fields {
    ($($name:ident { $($field:tt: $ty:ty),* };)*) => {$(
        const _: fn($name) = |value| { $(let _: $ty = value.$field;)* };
    )*};
}

/// Enums that have these variants, and perhaps others.
macro_rules! variants {
    ($($name:ty => $($variant:ident $({ $($field:tt: $ty:ty),* })?),*;)*) => {$(
        const _: fn() = || {
            type Enum = $name;
            $(let _ = Enum::$variant { $($($field: any::<$ty>()),*)? };)*
        };
    )*};
}

/// Enums that can be matched by exactly these variants.
macro_rules! enums {
    ($($name:ty => $($variant:ident $({ $($field:tt: $ty:ty),* })?),*;)*) => {$(
        variants! { $name => $($variant $({ $($field: $ty),* })?),*; }
        const _: fn($name) = |value| {
            type Enum = $name;
            match value { $(Enum::$variant { .. } => {})* }
        };
    )*};
}

macro_rules! functions {
    ($($($path:ident)::+ ($($argument:ty),*) -> $result:ty;)*) => {$(
        const _: fn() = || { let _: $result = $($path)::+($(any::<$argument>()),*); };
    )*};
}

/// Functions that return `impl Iterator` or `impl ExactSizeIterator`.
macro_rules! iterators {
    ($($($path:ident)::+ ($($argument:ty),*) -> $kind:ident<$item:ty>;)*) => {$(
        const _: fn() = || { let _: &dyn $kind<Item = $item> = &$($path)::+($(any::<$argument>()),*); };
    )*};
}

/// Types that implement these traits.
macro_rules! traits {
    ($($($name:ty),* => [$($bounds:tt)*];)*) => {$(
        const _: fn() = || {
            fn implements<T: $($bounds)*>() {}
            $(implements::<$name>();)*
        };
    )*};
}

mod client;
mod engine;
mod log;
mod protocol;
mod wire;
