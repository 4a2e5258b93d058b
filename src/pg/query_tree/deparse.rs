//! Turning parts of a query back into SQL, with `$0`, `$1`, ... in place of the parts that the caller fills in.

use std::ffi::c_void;
use std::ptr::null_mut;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, NodeTag, Oid};
use weir_core::sql::{Fragment, sql};

use super::catalog::Operator;
use super::kinds::{AggregateCall, OperatorCall, Select, SortKey, Window, WindowCall};
use super::node::{Node, required};
use crate::pg::memory::{allocate, from_server};
use crate::pg::nodes::list_of;
use crate::pg::{compat, session};

/// A node in the current memory context. None leaves this file.
type Raw = *mut pg_sys::Node;

impl<'a> Node<'a> {
    /// The text of an expression. Raises an error if it refers to a column.
    pub fn deparse(self) -> Fragment {
        // SAFETY: a valid node.
        unsafe { deparse::<pg_sys::Node>(self.raw()) }
    }

    /// Shows `replace` each part of the expression, from the top down. Where that returns a value, the text has `$n`
    /// in place of the part, and the value is the nth of those returned.
    ///
    /// Panics if the part [is not replaceable](Self::is_replaceable_in).
    pub fn deparse_with<T, E>(
        self,
        mut replace: impl FnMut(Self) -> Result<Option<T>, E>,
    ) -> Result<(Fragment, Vec<T>), E> {
        let (mut values, mut failure) = (Vec::new(), None);
        let rewritten = self.rewrite(&mut |part| {
            if failure.is_none() {
                match replace(part) {
                    Ok(value) => {
                        values.push(value?);
                        assert!(part.is_replaceable_in(self));
                        return Some(parameter(values.len() - 1, part));
                    }
                    Err(error) => failure = Some(error),
                }
            }
            Some(part.raw())
        });
        // SAFETY: a valid expression, in which parameters stand only where the deparser takes any expression.
        failure.map_or_else(|| Ok((unsafe { deparse(rewritten) }, values)), Err)
    }

    /// Whether this part of `whole` may be replaced. The deparser takes some parts to be of a certain kind without
    /// checking: the constants of special syntax such as `EXTRACT`, and the clauses of SQL/JSON.
    pub fn is_replaceable_in(self, whole: Node) -> bool {
        self == whole
            || match self.tag() {
                NodeTag::T_Const => false,
                #[cfg(not(feature = "pg15"))]
                NodeTag::T_JsonValueExpr => false,
                #[cfg(not(any(feature = "pg15", feature = "pg16")))]
                NodeTag::T_JsonBehavior => false,
                #[cfg(not(any(feature = "pg15", feature = "pg16")))]
                NodeTag::T_JsonExpr => whole.tag() != NodeTag::T_TableFunc,
                _ => true,
            }
    }

    /// A copy of the expression, made from the top down, in which a part is replaced if `replace` returns a node.
    fn rewrite(self, mut replace: &mut dyn FnMut(Self) -> Option<Raw>) -> Raw {
        #[pg_guard]
        unsafe extern "C-unwind" fn mutator(node: Raw, context: *mut c_void) -> Raw {
            if node.is_null() {
                return node;
            }
            // SAFETY: `context` is the function that `rewrite` passed, and the server passes nodes of the original.
            unsafe {
                let replace = &mut *context.cast::<&mut dyn FnMut(Node) -> Option<Raw>>();
                let part = Some(required::<Node, _>(node)).filter(|it| it.tag() != NodeTag::T_List);
                part.and_then(replace).unwrap_or_else(|| compat::mutate_children(node, mutator, context))
            }
        }
        // SAFETY: a valid node.
        unsafe { mutator(self.raw(), (&raw mut replace).cast()) }
    }
}

impl Select<'_> {
    /// Whether an expression of this query has its collation from a `COLLATE` clause.
    ///
    /// The tree doesn't record that. So the parser is asked to choose between the expression's collation and another,
    /// implicit one. Only an explicit collation wins.
    pub fn has_explicit_collation(self, node: Node) -> bool {
        /// No collation has this number, and the parser only compares it.
        const OTHER: Oid = Oid::from_u32(1);
        let written = node.rewrite(&mut |part| self.resolve_alias(part).map(Node::raw));
        // SAFETY: the parser writes only to the copies, and needs its state only to locate an error.
        unsafe {
            let (collation, other) = (pg_sys::exprCollation(written), parameter(0, node));
            (*other.cast::<pg_sys::Param>()).paramcollid = OTHER;
            let both = list_of([pg_sys::copyObjectImpl(written.cast()).cast(), other]);
            collation != Oid::INVALID && pg_sys::select_common_collation(null_mut(), both, true) == collation
        }
    }

    /// What follows the key in `ORDER BY`, such as `DESC NULLS FIRST`.
    pub fn deparse_direction(self, key: SortKey) -> Fragment {
        let (defaults, key) = (self.target(key).expr().result().data_type.operators(), key.fields());
        let direction = match key.sortop {
            operator if operator == defaults.lt_opr => sql!("ASC"),
            operator if operator == defaults.gt_opr => sql!("DESC"),
            operator => sql!("USING {}", Operator::new(operator).expect("a key that sorts").to_sql()),
        };
        sql!("{direction} NULLS {}", if key.nulls_first { "FIRST" } else { "LAST" })
    }
}

impl OperatorCall<'_> {
    /// The call, with a parameter for each operand.
    pub fn deparse(self) -> Fragment {
        let args = list_of(parameters(self.operands()));
        // SAFETY: a valid node with other operands of the same types.
        unsafe { deparse(allocate(pg_sys::OpExpr { args, ..self.fields() })) }
    }
}

impl AggregateCall<'_> {
    /// The call, with parameters for its arguments, then its filter if it has one, then its direct arguments.
    pub fn deparse(self) -> Fragment {
        let (arguments, filter) = (self.arguments(), self.filter());
        let operands = arguments.iter().map(|it| it.expr()).chain(filter).chain(self.direct_arguments());
        let (mut parameters, mut call) = (parameters(operands), self.fields());
        let replaced = arguments.iter().zip(&mut parameters);
        call.args = list_of(
            replaced.map(|(it, expr)| allocate(pg_sys::TargetEntry { expr: expr.cast(), ..it.fields() })),
        );
        call.aggfilter = filter.and_then(|_| parameters.next()).unwrap_or(null_mut()).cast();
        call.aggdirectargs = list_of(parameters);
        // SAFETY: a valid node with other operands of the same types.
        unsafe { deparse(allocate(call)) }
    }
}

impl WindowCall<'_> {
    /// The call without its `FILTER` and `OVER`, with a parameter for each argument.
    pub fn deparse(self) -> Fragment {
        let call = self.fields();
        let function = pg_sys::FuncExpr {
            xpr: pg_sys::Expr { type_: NodeTag::T_FuncExpr },
            funcid: call.winfnoid,
            funcresulttype: call.wintype,
            args: list_of(parameters(self.arguments())),
            ..Default::default()
        };
        // SAFETY: a valid call of a function.
        let text = unsafe { deparse(allocate(function)) };
        if call.winstar { Fragment::from_server(text.as_str().replace("()", "(*)")) } else { text }
    }
}

impl Window<'_> {
    /// The frame clause, with `$0` for the offset of its start and `$1` for that of its end.
    pub fn deparse_frame(self) -> Fragment {
        let frame = self.frame();
        let pick = |choices: &[(u32, &'static str)]| {
            choices.iter().find(|(bit, _)| frame & bit != 0).map_or("", |(_, text)| text)
        };
        let unit = pick(&[
            (pg_sys::FRAMEOPTION_RANGE, "RANGE"),
            (pg_sys::FRAMEOPTION_ROWS, "ROWS"),
            (pg_sys::FRAMEOPTION_GROUPS, "GROUPS"),
        ]);
        let start = pick(&[
            (pg_sys::FRAMEOPTION_START_UNBOUNDED_PRECEDING, "UNBOUNDED PRECEDING"),
            (pg_sys::FRAMEOPTION_START_CURRENT_ROW, "CURRENT ROW"),
            (pg_sys::FRAMEOPTION_START_OFFSET_PRECEDING, "($0) PRECEDING"),
            (pg_sys::FRAMEOPTION_START_OFFSET_FOLLOWING, "($0) FOLLOWING"),
        ]);
        let end = pick(&[
            (pg_sys::FRAMEOPTION_END_UNBOUNDED_FOLLOWING, "UNBOUNDED FOLLOWING"),
            (pg_sys::FRAMEOPTION_END_CURRENT_ROW, "CURRENT ROW"),
            (pg_sys::FRAMEOPTION_END_OFFSET_PRECEDING, "($1) PRECEDING"),
            (pg_sys::FRAMEOPTION_END_OFFSET_FOLLOWING, "($1) FOLLOWING"),
        ]);
        let exclusion = pick(&[
            (pg_sys::FRAMEOPTION_EXCLUDE_CURRENT_ROW, " EXCLUDE CURRENT ROW"),
            (pg_sys::FRAMEOPTION_EXCLUDE_GROUP, " EXCLUDE GROUP"),
            (pg_sys::FRAMEOPTION_EXCLUDE_TIES, " EXCLUDE TIES"),
        ]);
        sql!("{unit} BETWEEN {start} AND {end}{exclusion}")
    }
}

/// # Safety
/// `node` is valid.
unsafe fn deparse<T>(node: *mut T) -> Fragment {
    let _exact = session::print_constants_exactly();
    // SAFETY: the deparser gets a copy, as it writes to any subquery. It needs a context only for variables, and
    // raises an error if it meets one.
    Fragment::from_server(unsafe {
        let copy = pg_sys::copyObjectImpl(node.cast()).cast();
        from_server(pg_sys::deparse_expression(copy, null_mut(), false, true))
    })
}

/// `$number`, with the type of the expression `like`.
fn parameter(number: usize, like: Node) -> Raw {
    let result = like.result();
    allocate(pg_sys::Param {
        xpr: pg_sys::Expr { type_: NodeTag::T_Param },
        paramkind: pg_sys::ParamKind::PARAM_EXTERN,
        paramid: number as i32,
        paramtype: result.data_type.oid,
        paramtypmod: result.modifier,
        paramcollid: result.collation,
        location: -1,
    })
    .cast()
}

fn parameters<'a>(like: impl IntoIterator<Item = Node<'a>>) -> impl Iterator<Item = Raw> {
    like.into_iter().enumerate().map(|(number, like)| parameter(number, like))
}
